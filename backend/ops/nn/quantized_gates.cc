#include "backend/ops/nn/quantized_gates.h"

#include "backend/ops/packed_operands.h"
#include "cpu_kernels/tuned/quantize.h"

namespace winnow {

QuantizedGates::QuantizedGates(CpuCall& call, Side input, Side hidden)
    : call_(call), sides_{input, hidden} {
  for (const auto [weights, scales] : sides_) {
    const Extents& w = call.input(weights).extents();
    for (const int parameter : {scales, scales + 1})
      if (const Extents& x = call.input(parameter).extents();
          x != Extents{w[0]} && x != Extents{w[0], w[2]})
        throw invalid("input {} must have shape [{}] or [{}, {}], but has {}", parameter, w[0],
                      w[0], w[2], to_string(x));
  }
  const auto pack = [&](Side side) {
    const Extents& w = call.input(side.weights).extents();
    const bool is_signed = call.type(side.weights) == DType::kInt8;
    return packed_input(call, side.weights, integer_panels(w[0], w[1], w[2], is_signed));
  };
  using Panels = decltype(panels_);
  const auto pack_both = [&] {
    return std::make_shared<Panels>(Panels{pack(input), pack(hidden)});
  };
  const bool are_constant = call.is_constant(input.weights) && call.is_constant(hidden.weights);
  panels_ = are_constant ? call.prepared<Panels>(pack_both) : *pack_both();
}

void QuantizedGates::operator()(bool of_input, int64_t direction, const void* rows, int64_t count,
                                void* y) const {
  const auto [weights, scales] = sides_[of_input ? 0 : 1];
  const Extents& w = call_.input(weights).extents();
  const std::span values(static_cast<const float*>(rows), count * w[1]);
  const Quantization fit = fit_to_uint8_tuned(values, call_.threads());
  Tensor codes = call_.allocate(DType::kUint8, {count, w[1]});
  quantize_tuned(values, fit.scale, fit.zero_point, codes, call_.threads());

  const IntegerProductPlan plan{.rows = count,
                                .depth = w[1],
                                .columns = w[2],
                                .b_signed = call_.type(weights) == DType::kInt8,
                                .a_zeros = 1,
                                .b_zeros = call_.input(scales + 1).size() / w[0],
                                .b_scales = call_.input(scales).size() / w[0]};
  const auto* panels = static_cast<const int32_t*>(panels_[of_input ? 0 : 1].data());
  const IntegerOperands operands{
      .a = codes.values<uint8_t>().data(),
      .b = panels + direction * plan.matrix_words(),
      .a_zero = &fit.zero_point,
      .b_zero = elements_if_any<uint8_t>(call_, scales + 1) + direction * plan.b_zeros,
      .a_scale = &fit.scale,
      .b_scale = elements_if_any<float>(call_, scales) + direction * plan.b_scales};
  multiply_integers(call_, {plan, operands, y});
}

}  // namespace winnow
