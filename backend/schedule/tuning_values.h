#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>

namespace winnow {

// The tuning table with a session's overrides applied.
class TuningValues {
 public:
  // Throws InvalidArgument on a name that the table lacks, or a value out of its range. Scratch
  // whose size is a matter of choice is cut to fit `spare_bytes`, the device memory that is left
  // for runs.
  TuningValues(const std::map<std::string, std::int64_t>& overrides, std::int64_t spare_bytes);

  std::int64_t operator[](std::string_view name) const;

 private:
  std::unordered_map<std::string_view, std::int64_t> values_;
};

}  // namespace winnow
