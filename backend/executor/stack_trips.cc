#include "backend/executor/stack_trips.h"

#include <algorithm>

#include "backend/trace/placer.h"
#include "core/elements.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {
namespace {

Tensor empty_stack(const ValueType& declared, int64_t axis) {
  Extents extents;
  for (const DeclaredDim& dim : declared.shape.value_or(std::vector<DeclaredDim>{}))
    extents.push_back(std::max<int64_t>(dim.length, 0));
  extents.insert(extents.begin() + normalize_axis(axis, static_cast<int>(extents.size()) + 1), 0);
  return {declared.element == DType::kUndefined ? DType::kFloat32 : declared.element, extents};
}

Tensor stack_on_host(std::span<const Tensor> trips, int64_t axis, HostPool& memory) {
  const Tensor& first = trips.front();
  const int at = normalize_axis(axis, first.rank() + 1);
  Extents extents = first.extents();
  const int64_t outer = element_count(std::span(extents).first(at));
  const int64_t inner = element_count(std::span(extents).subspan(at));
  extents.insert(extents.begin() + at, std::ssize(trips));
  Tensor stacked = memory.allocate(first.type(), extents);
  for (int64_t trip = 0; trip < std::ssize(trips); ++trip) {
    if (trips[trip].extents() != first.extents())
      throw invalid("a stacked output has shape {} on trip {}, but {} on the first",
                    to_string(trips[trip].extents()), trip, to_string(first.extents()));
    for (int64_t row = 0; row < outer && inner > 0; ++row)
      copy_elements(trips[trip], row * inner, stacked, (row * std::ssize(trips) + trip) * inner,
                    inner);
  }
  return stacked;
}

// Whether each trip gives a tensor of the type and shape of `like`, whatever the counts are.
bool are_all_like(std::span<const Slot> trips, const Remote& like) {
  return std::all_of(trips.begin(), trips.end(), [&](const Slot& trip) {
    if (trip.host && trip.host->kind() != ValueKind::kTensor) return false;
    const DType type = trip.host ? trip.host->tensor().type() : trip.remote->type;
    const Shape shape = trip.host ? to_shape(trip.host->tensor().extents()) : trip.remote->shape;
    return type == like.type && std::ranges::equal(shape, like.shape, provably_equal);
  });
}

std::optional<Tensor> stack_stand_ins(std::span<const Slot> trips, int64_t axis, HostPool& memory) {
  std::vector<Tensor> tensors;
  for (const Slot& trip : trips) {
    if (!trip.host && !trip.remote->stand_in) return std::nullopt;
    tensors.push_back(trip.host ? trip.host->tensor() : *trip.remote->stand_in);
  }
  return stack_on_host(tensors, axis, memory);
}

// Gives nothing where the host has to compare the shapes, or has every trip anyway.
std::optional<Slot> stack_on_device(std::span<Slot> trips, ValueId output, int64_t axis,
                                    const Step& step, Tracer& tracer, HostPool& memory) {
  for (Slot& trip : trips) Tracer::settle(trip);
  const auto remote = std::ranges::find_if(trips, [](const Slot& trip) { return !trip.host; });
  if (remote == trips.end() || !are_all_like(trips, *remote->remote)) return std::nullopt;

  Remote stacked{remote->remote->type, remote->remote->shape};
  const int at = normalize_axis(axis, static_cast<int>(stacked.shape.size()) + 1);
  stacked.shape.insert(stacked.shape.begin() + at, std::ssize(trips));
  SegmentBuilder& builder = tracer.builder();
  builder.begin(&step, !is_known(stacked.shape));
  try {
    const AxisSplit split = split_at_axis(stacked.shape, at);
    std::vector<DeviceRef> inputs;
    for (Slot& trip : trips) inputs.push_back(tracer.on_device(trip, output).data);
    const DeviceRef result = builder.scratch(capacity_bytes(stacked.type, stacked.shape));
    const ConcatPlan plan{split.outer, Shape(trips.size(), 1), split.inner, split.length};
    if constexpr (WINNOW_HAS_CUDA) launch_fusable({plan, stacked.type, inputs, result}, builder);
    stacked.buffer = builder.buffer_of(result);
  } catch (const SizeOnDevice&) {
    builder.abandon();
    return std::nullopt;
  }
  builder.end();
  if (tracer.planning()) stacked.stand_in = stack_stand_ins(trips, axis, memory);
  return Slot{.remote = tracer.track(std::move(stacked)), .varies = true};
}

Slot stack(std::span<Slot> trips, ValueId output, int64_t axis, const Step& step,
           Interpreter& interpreter) {
  if (trips.empty()) return {empty_stack(interpreter.program().model().values[output].type, axis)};
  HostPool& memory = interpreter.cpu().memory;
  if (Placer* placer = interpreter.placer()) {
    if (auto stacked = stack_on_device(trips, output, axis, step, placer->tracer(), memory))
      return std::move(*stacked);
  }
  std::vector<Slot*> wanted;
  for (Slot& trip : trips) wanted.push_back(&trip);
  interpreter.fetch(wanted, step, "it compares the shapes of its trips' results");
  std::vector<Tensor> tensors;
  for (const Slot& trip : trips) tensors.push_back(trip.host->tensor());
  return {.host = stack_on_host(tensors, axis, memory),
          .varies = std::ranges::any_of(trips, &Slot::varies)};
}

}  // namespace

Slot stack_trips(std::span<Slot> trips, ValueId output, int64_t axis, const Step& step,
                 Interpreter& interpreter) {
  Slot stacked = stack(trips, output, axis, step, interpreter);
  interpreter.cpu().check_rank(stacked.host ? stacked.host->tensor().extents().size()
                                            : stacked.remote->shape.size());
  return stacked;
}

}  // namespace winnow
