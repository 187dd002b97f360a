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

// Writes a file whole or not at all.
WINNOW_API void write_file(const std::string& path, std::string_view contents);

}  // namespace winnow
