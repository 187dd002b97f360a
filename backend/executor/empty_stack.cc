// The body is tried on the CPU, on zeros of the real shapes. It sees no data, so each device finds
// the same shapes. Where the trial fails, the declarations stand.
#include "backend/executor/empty_stack.h"

#include <algorithm>

#include "core/elements.h"

namespace winnow {
namespace {

constexpr int64_t kMaxShapeElements = 8;

// On zeros, a loop inside the body may never end.
constexpr int64_t kMaxTrialSteps = 10'000;

using TripTypes = std::vector<TensorType>;

class TrialLimits final : public StepObserver {
 public:
  bool takes_over(const Step& step, Interpreter& /*interpreter*/) override {
    // A draw would change the numbers of later runs, and a custom op may have any effect.
    if (step.definition->random || ++steps_ > kMaxTrialSteps)
      throw InvalidArgument("the body cannot be tried");
    return false;
  }

 private:
  int64_t steps_ = 0;
};

bool lacks_elements(const Value& sample) {
  return sample.kind() == ValueKind::kTensor && sample.tensor().data() == nullptr;
}

// Zeros for a sample that has no elements, with each empty axis given the length `stretch`.
Slot filled(const Value& sample, int64_t stretch, HostPool& memory) {
  if (!lacks_elements(sample)) return {sample};
  Extents extents = sample.tensor().extents();
  std::ranges::replace(extents, 0, stretch);
  Tensor zeros = memory.allocate(sample.tensor().type(), extents);
  fill_zero(zeros);
  return {zeros};
}

struct Trial {
  const Step& owner;
  std::vector<Value> inputs;
  std::vector<std::pair<ValueId, Value>> captures;
  std::size_t first;
  const Interpreter& outer;

  std::optional<TripTypes> run(int64_t stretch) const {
    Frame frame;
    RunStats stats;
    TrialLimits limits;
    Interpreter interpreter(outer.program(), frame, outer.cpu(), stats);
    interpreter.observe_with(&limits);
    try {
      std::vector<Slot> slots;
      for (const Value& input : inputs) slots.push_back(filled(input, stretch, outer.cpu().memory));
      for (const auto& [id, sample] : captures)
        frame.slots[id] = filled(sample, stretch, outer.cpu().memory);
      slots = interpreter.call(owner.body("body"), std::move(slots));
      TripTypes types;
      for (const Slot& slot : std::span(slots).subspan(first))
        types.push_back({slot.host->tensor().type(), slot.host->tensor().extents()});
      return types;
    } catch (const InvalidArgument&) {
      return std::nullopt;
    }
  }

  // A body that indexes an empty tensor fails as it is. Its shapes at lengths 1 and 2 tell those
  // at length 0.
  std::optional<TripTypes> extrapolate() const {
    std::optional<TripTypes> one = run(1);
    const std::optional<TripTypes> two = one ? run(2) : std::nullopt;
    if (!two) return std::nullopt;
    for (std::size_t i = 0; i < one->size(); ++i) {
      Extents& extents = (*one)[i].extents;
      if (extents.size() != (*two)[i].extents.size()) return std::nullopt;
      for (std::size_t axis = 0; axis < extents.size(); ++axis)
        extents[axis] = std::max<int64_t>(2 * extents[axis] - (*two)[i].extents[axis], 0);
    }
    return one;
  }
};

TensorType as_declared(const ValueType& declared) {
  TensorType type{declared.element == DType::kUndefined ? DType::kFloat32 : declared.element};
  for (const DeclaredDim& dim : declared.shape.value_or(std::vector<DeclaredDim>{}))
    type.extents.push_back(std::max<int64_t>(dim.length, 0));
  return type;
}

}  // namespace

Value sample_of(Slot& slot, const Step& owner, Interpreter& interpreter) {
  const Value outline = interpreter.outline(slot, owner);
  if (outline.kind() != ValueKind::kTensor) return {};
  const Tensor& tensor = outline.tensor();
  if (tensor.type() == DType::kInt64 && tensor.rank() <= 1 && tensor.size() > 0 &&
      tensor.size() <= kMaxShapeElements)
    return interpreter.read(slot, owner, "inputs, for the shapes of its empty outputs");
  return Tensor(tensor.type(), tensor.extents(), nullptr);
}

std::vector<TensorType> foresee_trip(const Step& owner, std::vector<Value> inputs,
                                     std::size_t first, Interpreter& interpreter) {
  Trial trial{owner, std::move(inputs), {}, first, interpreter};
  for (const ValueId id : owner.node->captures)
    if (interpreter.program().constant(id) == nullptr)
      trial.captures.emplace_back(id, sample_of(interpreter.slot(id), owner, interpreter));
  if (std::optional<TripTypes> types = trial.run(0)) return *types;
  if (std::optional<TripTypes> types = trial.extrapolate()) return *types;

  TripTypes declared;
  for (const ValueId id : std::span(owner.body("body").graph->outputs).subspan(first))
    declared.push_back(as_declared(interpreter.program().model().values[id].type));
  return declared;
}

Tensor empty_stack(TensorType trip, int64_t axis) {
  Extents& extents = trip.extents;
  extents.insert(extents.begin() + normalize_axis(axis, std::ssize(extents) + 1), 0);
  return {trip.type, extents};
}

}  // namespace winnow
