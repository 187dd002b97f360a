#include "cpu_kernels/reference/embedding_bag.h"

#include <algorithm>

#include "core/dispatch.h"
#include "core/fault.h"

namespace winnow {
namespace {

// The ids and their bounds, whatever the table's type.
class Bags {
 public:
  Bags(const EmbeddingBagPlan& plan, const EmbeddingBagInputs& inputs)
      : plan_(plan),
        count_(plan.bags.value()),
        length_(plan.ids.value()),
        ids_(inputs.ids.data()),
        starts_(static_cast<const int64_t*>(inputs.starts.data())),
        ends_(static_cast<const int64_t*>(inputs.ends.data())) {}

  BagRange range(int64_t bag) const { return bag_range(starts_, ends_, bag, count_, length_); }

  int64_t id(int64_t position) const {
    return plan_.id_type == DType::kInt64 ? static_cast<const int64_t*>(ids_)[position]
                                          : static_cast<const int32_t*>(ids_)[position];
  }

  // Bags may overlap or come in any order, so the first fault need not be in the first bag.
  void check_ids() const {
    const int64_t none = length_ * plan_.lists;
    int64_t first = none;
    for (int64_t bag = 0; bag < count_; ++bag) {
      const auto [begin, end] = range(bag);
      for (int64_t at = begin * plan_.lists; at < std::min(end * plan_.lists, first); ++at)
        if (!in_range(wrap_index(id(at), plan_.rows), plan_.rows)) first = at;
    }
    if (first != none) checked_index(id(first), plan_.rows, first);
  }

 private:
  const EmbeddingBagPlan& plan_;
  int64_t count_;
  int64_t length_;
  const void* ids_;
  const int64_t* starts_;
  const int64_t* ends_;
};

template <typename T, typename Reducer>
void reduce_bags(const EmbeddingBagPlan& plan, const EmbeddingBagInputs& inputs, const Bags& bags,
                 Reducer reducer, T* y, CpuContext& context) {
  const T* table = inputs.table.values<T>().data();
  const auto* weights = static_cast<const T*>(inputs.weights.data());
  const int64_t width = plan.row_length;
  const int64_t outputs = plan.bags.value() * plan.lists;
  constexpr int64_t kElementsPerTask = 1 << 15;
  const int64_t per_output = width * (1 + plan.ids.value() / plan.bags.value());

  context.threads().parallel_for(
      outputs, ceil_div(kElementsPerTask, per_output), [&](int64_t first, int64_t last) {
        Scratch<typename Reducer::State> scratch(context, width);
        const auto states = scratch.span();
        for (int64_t output = first; output < last; ++output) {
          context.check_cancelled();
          const auto [begin, end] = bags.range(output / plan.lists);
          std::fill(states.begin(), states.end(), reducer.identity());
          for (int64_t at = begin; at < end; ++at) {
            const T* row =
                table +
                wrap_index(bags.id(at * plan.lists + output % plan.lists), plan.rows) * width;
            for (int64_t j = 0; j < width; ++j) {
              const T value = weights == nullptr ? row[j] : T(row[j] * weights[at]);
              states[j] = reducer.merge(states[j], reducer.lift(value, at));
            }
          }
          for (int64_t j = 0; j < width; ++j)
            y[output * width + j] = reducer.finish(states[j], end - begin);
        }
      });
}

}  // namespace

void embedding_bag_reference(const EmbeddingBagPlan& plan, const EmbeddingBagInputs& inputs,
                             Tensor& y, CpuContext& context) {
  if (y.size() == 0) return;
  const Bags bags(plan, inputs);
  bags.check_ids();
  dispatch(FloatTypes{}, plan.type, [&]<typename T>() {
    T* results = y.mutable_values<T>().data();
    if (plan.kind == ReduceKind::kMax) {
      reduce_bags(plan, inputs, bags, ExtremeReducer<T>{plan.kind}, results, context);
    } else {
      reduce_bags(plan, inputs, bags, SumReducer<T, double>{plan.kind}, results, context);
    }
  });
}

}  // namespace winnow
