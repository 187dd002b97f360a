#include "backend/trace/deliver.h"

namespace winnow {

void deliver_outputs(TracedOperands outputs, std::span<const Destination> destinations,
                     std::span<const std::shared_ptr<Buffer>> inputs, TraceBuilder& builder) {
  using enum CallTerms::Action;
  using enum Requirement::Property;
  const BindingTable bindings{static_cast<int>(inputs.size()), static_cast<int>(outputs.size())};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Traced& output = *outputs[i];
    const auto [alignment, replaced] = destinations[i];
    builder.put_on_device(output);
    if (!is_known(output.facts().shape))
      builder.apply({.action = kWriteExtents, .binding = bindings.extents(i)}, output);

    const CallTerms copy{.action = kCopy, .binding = bindings.output(i), .alignment = alignment};
    if (replaced < 0) {
      if (alignment < kVectorBytes || !builder.ask(output, kFillsBuffer) ||
          !builder.segment().rebind(*output.buffer, copy.binding))
        builder.apply(copy, output);
    } else if (output.buffer != inputs[replaced] || !builder.ask(output, kAtStart)) {
      // A view of state is set aside first, since that state may be overwritten too.
      const std::shared_ptr<Traced> aside =
          output.buffer->is_state ? builder.apply({kCopy}, output) : nullptr;
      builder.apply(copy, aside ? *aside : output, OpenSegment::Order::kAfterChecks);
    }
  }
}

}  // namespace winnow
