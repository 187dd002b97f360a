#include "backend/schedule/tuning_values.h"

#include "core/errors.h"
#include "cuda_kernels/tuning.h"

namespace winnow {
namespace {

auto& entry(auto& values, std::string_view name) {
  const auto found = values.find(name);
  if (found == values.end()) throw invalid("the tuning table has no entry '{}'", name);
  return found->second;
}

void check_range(const TuningEntry& known, int64_t value) {
  if (value < known.least)
    throw invalid("the tuning entry '{}' must be at least {}, not {}", known.name, known.least,
                  value);
  if (value > known.most)
    throw invalid("the tuning entry '{}' must be at most {}, not {}", known.name, known.most,
                  value);
}

}  // namespace

TuningValues::TuningValues(const std::map<std::string, int64_t>& overrides, int64_t spare_bytes) {
  for (const TuningEntry& known : tuning_table()) values_[known.name] = known.value;
  for (const auto& [name, value] : overrides) entry(values_, name) = value;
  for (const TuningEntry& known : tuning_table()) check_range(known, values_[known.name]);
  constexpr int64_t kShares = 8;
  for (const char* name :
       {"matmul_topk_tile_bytes", "matmul_max_workspace_bytes", "conv_max_workspace_bytes"})
    entry(values_, name) = std::min(entry(values_, name), spare_bytes / kShares);
}

int64_t TuningValues::operator[](std::string_view name) const { return entry(values_, name); }

}  // namespace winnow
