#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "winnow/value.h"

namespace winnow {

// Reads a .pb, .npy or .npz file. Only an .npz holds more than one value, and a name may be
// empty. A .pb does not say what it holds, so it is read as `expected`, or else as a tensor.
WINNOW_API std::vector<NamedValue> load_values(const std::string& path,
                                               const ValueType& expected = {});

// Writes a .pb (TensorProto, SequenceProto, MapProto or OptionalProto, going by `type`) or an
// .npy file, whole or not at all.
WINNOW_API void save_value(const std::string& path, const NamedValue& value,
                           const ValueType& type = {});

struct ValueFile {
  std::string path;
  NamedValue value;
  ValueType type;
};

// Replaces no file until all are whole, and refuses two names for one file.
WINNOW_API void save_values(const std::vector<ValueFile>& files);

// Writes a file whole or not at all. Like the others, it follows symbolic links, and keeps the
// permissions of a file that is there.
WINNOW_API void write_file(const std::string& path, std::string_view contents);

// Whether two paths lead to one file, which need not exist yet.
WINNOW_API bool same_file(const std::string& a, const std::string& b);

}  // namespace winnow
