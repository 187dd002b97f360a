#include "backend/ops/nn/arguments.h"

#include "cpu_kernels/reference/wide.h"

namespace winnow {

int64_t positive(const Node& node, std::string_view attribute) {
  const int64_t value = node.integer(attribute);
  if (value < 1) throw invalid("{} must be positive, but is {}", attribute, value);
  return value;
}

Extents input_extents(const OpCall& call, int input) { return to_extents(call.shape(input)); }

void expect_shape(const OpCall& call, int input, std::string_view name, const Extents& extents) {
  if (call.has_input(input) && input_extents(call, input) != extents)
    throw invalid("{} must have shape {}, but has {}", name, to_string(extents),
                  to_string(call.shape(input)));
}

Tensor input_as(CpuCall& call, int input, DType type) {
  return call.has_input(input) ? as_type(call, call.input(input), type) : Tensor();
}

Tensor wide_input(CpuCall& call, int input) {
  return input_as(call, input, wide_type(call.type(0)));
}

void compute_wide(CpuCall& call, const Extents& extents, FunctionRef<void(Tensor&)> kernel) {
  Tensor y = call.allocate(wide_type(call.type(0)), extents);
  kernel(y);
  call.set_output(0, as_type(call, y, call.type(0)));
}

bool is_usual_float(DType type) { return is_one_of(FloatTypes{}, type); }

Multiply multiply_for(const CpuCall& call) {
  return call.wants_reference() ? multiply_reference : multiply_tuned;
}

OneDnnCache& onednn_cache(CpuCall& call) {
  return call.prepared<OneDnnCache>([&] { return make_onednn_cache(call.is_constant(1)); });
}

}  // namespace winnow
