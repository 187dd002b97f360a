#include "cpu_kernels/reference/recurrent.h"

#include "core/elements.h"
#include "core/errors.h"
#include "cpu_kernels/reference/activation.h"
#include "cpu_kernels/reference/wide.h"

namespace winnow {
namespace {

// The order of the gates in the weights, and of the activations in their attribute.
enum LstmGate : uint8_t { kInputGate, kOutputGate, kForgetGate, kCellGate };
enum GruGate : uint8_t { kUpdateGate, kResetGate, kCandidateGate };
enum Role : uint8_t { kForGates, kForCandidate, kForOutput };

// One direction of a layer. Each sequence takes its own `turn`th step at the same time.
template <typename T>
class Sweep {
 public:
  Sweep(const RecurrentPlan& plan, int64_t direction, const RecurrentInputs& inputs,
        Multiply multiply, CpuContext& context)
      : plan_(plan),
        direction_(direction),
        inputs_(inputs),
        multiply_(multiply),
        context_(context),
        size_(plan.hidden),
        width_(plan.gates() * plan.hidden),
        from_input_(context, checked_mul(plan.steps * plan.batch, width_)),
        from_hidden_(context, checked_mul(plan.batch, width_)),
        hidden_(context, plan.batch * size_),
        cell_(context, plan.batch * size_) {}

  void run(RecurrentOutputs& outputs) {
    load_state(inputs_.initial_hidden, hidden_);
    load_state(inputs_.initial_cell, cell_);
    project(inputs_.x.values<T>().data(), plan_.steps * plan_.batch, Side::kInput, 0,
            plan_.gates());
    for (int64_t turn = 0; turn < plan_.steps; ++turn) {
      project_hidden(turn);
      for (int64_t sequence = 0; sequence < plan_.batch; ++sequence) {
        if (turn >= length(sequence)) continue;
        for (int64_t unit = 0; unit < size_; ++unit)
          hidden_[sequence * size_ + unit] = next_hidden(turn, sequence, unit);
        std::copy_n(&hidden_[sequence * size_], size_,
                    &outputs.y.mutable_values<T>()[output_row(turn, sequence) * size_]);
      }
    }
    store_state(hidden_, outputs.hidden);
    store_state(cell_, outputs.cell);
  }

 private:
  enum class Side : uint8_t { kInput, kHidden };

  int64_t directions() const { return std::ssize(plan_.directions); }

  int64_t length(int64_t sequence) const {
    return inputs_.lengths.size() > 0 ? inputs_.lengths.values<int32_t>()[sequence] : plan_.steps;
  }

  int64_t input_row(int64_t turn, int64_t sequence) const {
    const int64_t time = time_of(turn, sequence);
    return plan_.batch_first ? sequence * plan_.steps + time : time * plan_.batch + sequence;
  }

  int64_t output_row(int64_t turn, int64_t sequence) const {
    return plan_.batch_first
               ? input_row(turn, sequence) * directions() + direction_
               : (time_of(turn, sequence) * directions() + direction_) * plan_.batch + sequence;
  }

  int64_t state_row(int64_t sequence) const {
    return plan_.batch_first ? sequence * directions() + direction_
                             : direction_ * plan_.batch + sequence;
  }

  int64_t time_of(int64_t turn, int64_t sequence) const {
    return plan_.directions[direction_].reversed ? length(sequence) - 1 - turn : turn;
  }

  void load_state(const Tensor& initial, Scratch<T>& state) const {
    const auto values = values_if_any<T>(initial);
    for (int64_t i = 0; i < plan_.batch * size_; ++i)
      state[i] = values.empty() ? 0 : values[state_row(i / size_) * size_ + i % size_];
  }

  void store_state(Scratch<T>& state, Tensor& last) const {
    const auto values = last.mutable_values<T>();
    for (int64_t i = 0; i < plan_.batch * size_; ++i)
      values[state_row(i / size_) * size_ + i % size_] = length(i / size_) > 0 ? state[i] : 0;
  }

  // Multiplies rows by one side's weights for gates [first_gate, end_gate), and adds its bias.
  void project(const T* rows, int64_t count, Side side, int64_t first_gate, int64_t end_gate) {
    const bool of_input = side == Side::kInput;
    const int64_t depth = of_input ? plan_.features : size_;
    const int64_t first = first_gate * size_;
    const int64_t end = end_gate * size_;
    const Tensor& weights = of_input ? inputs_.input_weights : inputs_.hidden_weights;
    T* result = (of_input ? from_input_ : from_hidden_).data();
    if (count == 0) return;
    if (inputs_.multiply_by_weights) {
      inputs_.multiply_by_weights(of_input, direction_, rows, count, result);
    } else {
      multiply_(
          {.type = kDTypeOf<T>,
           .rows = count,
           .depth = depth,
           .columns = end - first,
           .a = {rows, depth, 1},
           .b = {weights.values<T>().data() + (direction_ * width_ + first) * depth, 1, depth},
           .y = result + first,
           .y_row_stride = width_},
          context_);
    }
    if (inputs_.bias.size() == 0) return;
    const T* bias =
        inputs_.bias.values<T>().data() + (2 * direction_ + (of_input ? 0 : 1)) * width_;
    for (int64_t row = 0; row < count; ++row)
      for (int64_t i = first; i < end; ++i) result[row * width_ + i] += bias[i];
  }

  void project_hidden(int64_t turn) {
    if (plan_.cell != RecurrentPlan::Cell::kGru || plan_.linear_before_reset)
      return project(hidden_.data(), plan_.batch, Side::kHidden, 0, plan_.gates());

    // The candidate sees the state only through the reset gate. A GRU has no other use for cell_.
    project(hidden_.data(), plan_.batch, Side::kHidden, 0, kCandidateGate);
    for (int64_t sequence = 0; sequence < plan_.batch; ++sequence) {
      if (turn >= length(sequence)) continue;
      for (int64_t unit = 0; unit < size_; ++unit) {
        const T reset = apply(kForGates, gate(turn, sequence, unit, kResetGate).sum());
        cell_[sequence * size_ + unit] = reset * hidden_[sequence * size_ + unit];
      }
    }
    project(cell_.data(), plan_.batch, Side::kHidden, kCandidateGate, plan_.gates());
  }

  struct Gate {
    T from_input;
    T from_hidden;

    T sum() const { return from_input + from_hidden; }
  };

  Gate gate(int64_t turn, int64_t sequence, int64_t unit, int which) {
    const int64_t column = which * size_ + unit;
    return {from_input_[input_row(turn, sequence) * width_ + column],
            from_hidden_[sequence * width_ + column]};
  }

  T apply(Role role, T x) const {
    if (role != kForOutput) x = std::clamp<T>(x, -plan_.clip, plan_.clip);
    return activate(plan_.directions[direction_].activations[role], x);
  }

  T next_hidden(int64_t turn, int64_t sequence, int64_t unit) {
    const auto at = [&](int which) { return gate(turn, sequence, unit, which); };
    const int64_t index = sequence * size_ + unit;
    if (plan_.cell == RecurrentPlan::Cell::kSimple) return apply(kForGates, at(0).sum());

    if (plan_.cell == RecurrentPlan::Cell::kGru) {
      Gate candidate = at(kCandidateGate);
      if (plan_.linear_before_reset)
        candidate.from_hidden *= apply(kForGates, at(kResetGate).sum());
      const T update = apply(kForGates, at(kUpdateGate).sum());
      return (1 - update) * apply(kForCandidate, candidate.sum()) + update * hidden_[index];
    }

    T& cell = cell_[index];
    const auto peeping = [&](LstmGate which) {
      const auto peepholes = values_if_any<T>(inputs_.peepholes);
      const int64_t weight = (direction_ * kCellGate + which) * size_ + unit;
      return apply(kForGates, at(which).sum() + (peepholes.empty() ? 0 : peepholes[weight] * cell));
    };
    const T input = peeping(kInputGate);
    const T forget = plan_.couples_forget_gate ? 1 - input : peeping(kForgetGate);
    cell = forget * cell + input * apply(kForCandidate, at(kCellGate).sum());
    return peeping(kOutputGate) * apply(kForOutput, cell);
  }

  const RecurrentPlan& plan_;
  int64_t direction_;
  const RecurrentInputs& inputs_;
  Multiply multiply_;
  CpuContext& context_;
  int64_t size_;
  int64_t width_;  // Of all gates.
  Scratch<T> from_input_;
  Scratch<T> from_hidden_;
  Scratch<T> hidden_;
  Scratch<T> cell_;
};

}  // namespace

void run_recurrent(const RecurrentPlan& plan, const RecurrentInputs& inputs,
                   RecurrentOutputs& outputs, Multiply multiply, CpuContext& context) {
  if (outputs.hidden.size() == 0) return;
  fill_zero(outputs.y);
  dispatch(WideFloatTypes{}, inputs.x.type(), [&]<typename T>() {
    for (int64_t direction = 0; direction < std::ssize(plan.directions); ++direction)
      Sweep<T>(plan, direction, inputs, multiply, context).run(outputs);
  });
}

}  // namespace winnow
