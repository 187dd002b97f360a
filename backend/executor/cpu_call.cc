#include "backend/executor/cpu_call.h"

#include "backend/ops/custom_op.h"
#include "core/elements.h"

namespace winnow {
namespace {

// What CpuContext::allocate promises.
constexpr uintptr_t kKernelAlignment = 64;

// Unlike a pool that is full, this follows from the inputs alone.
class PastMaxAllocation : public LimitExceeded {
  using LimitExceeded::LimitExceeded;
};

bool has_bit(uint32_t bits, int bit) { return bit < 32 && (bits >> bit & 1) != 0; }

bool holds_strings(const Value& value) {
  return value.kind() == ValueKind::kTensor && value.tensor().type() == DType::kString;
}

int64_t text_bytes(const Tensor& strings) {
  int64_t bytes = 0;
  for (const std::string& text : strings.values<std::string>()) bytes += std::ssize(text);
  return bytes;
}

class StepOnCpu final : public CpuCall {
 public:
  StepOnCpu(const Step& step, const CpuResources& resources, const CpuArguments& arguments)
      : step_(step), resources_(resources), arguments_(arguments) {}

  const Node& node() const override { return *step_.node; }
  DType type(int input) const override { return host(input).type(); }
  Shape shape(int input) const override { return to_shape(host(input).extents()); }
  const Tensor& host(int input) const override { return value(input).tensor(); }

  Shape dims(int input) const override {
    if (type(input) != DType::kInt64) return to_shape(integers(input));
    const std::span<const int64_t> values = host(input).values<int64_t>();
    return {values.begin(), values.end()};
  }

  const Value& value(int input) const override {
    if (input >= std::ssize(arguments_.inputs) || arguments_.inputs[input] == nullptr)
      throw invalid("input {} is missing", input);
    return *arguments_.inputs[input];
  }

  void set_output(int output, Value value) override {
    if (value.kind() == ValueKind::kTensor) resources_.check_rank(value.tensor().rank());
    if (output < std::ssize(arguments_.outputs)) arguments_.outputs[output] = std::move(value);
  }

  Tensor output(int i, DType type, Extents extents) override {
    const Tensor* given = given_for(i);
    if (given == nullptr || given->type() != type || given->extents() != extents)
      return CpuCall::output(i, type, std::move(extents));
    // Without an owner, so that no later node takes it for its own and overwrites it.
    Tensor tensor(type, std::move(extents), const_cast<void*>(given->data()));
    set_output(i, tensor);
    return tensor;
  }

  bool may_overwrite(int input) const override { return has_bit(arguments_.overwritable, input); }
  bool wants_reference() const override { return resources_.reference_kernels; }
  bool is_constant(int input) const override { return has_bit(step_.constant_inputs, input); }
  ThreadPool& threads() override { return resources_.threads; }
  void check_cancelled() override { resources_.check_cancelled(); }

  Tensor allocate(DType type, Extents extents) override {
    if (checked_mul(element_count(extents), dtype_size(type)) > arguments_.max_allocation)
      throw PastMaxAllocation("a tensor is too large to fold");
    if (type == DType::kString) expect_room_for_copies(element_count(extents));
    return resources_.memory.allocate(type, std::move(extents));
  }

  // Strings keep their text outside the pool.
  void charge_text() {
    for (Value& output : arguments_.outputs) {
      if (!holds_strings(output) || output.tensor().owner().use_count() != 1) continue;
      const int64_t bytes = text_bytes(output.tensor());
      if (bytes > arguments_.max_allocation)
        throw PastMaxAllocation("a tensor is too large to fold");
      output = resources_.memory.charge_text(output.tensor(), bytes);
    }
  }

 private:
  // The caller's tensor for an output of the node, if kernels can take it for one of the pool's.
  const Tensor* given_for(int output) const {
    const std::span<const Tensor> given = resources_.run.outputs;
    if (given.empty() || !wants_output(output)) return nullptr;
    const auto found = std::ranges::find(arguments_.model_outputs, node().outputs[output]);
    if (found == arguments_.model_outputs.end()) return nullptr;
    const Tensor& tensor = given[found - arguments_.model_outputs.begin()];
    const bool is_aligned = reinterpret_cast<uintptr_t>(tensor.data()) % kKernelAlignment == 0;
    return is_aligned && tensor.type() != DType::kString ? &tensor : nullptr;
  }

  // An op that makes more strings than it takes repeats them, unless it cuts them up. Their text
  // could exhaust the machine before it is charged.
  void expect_room_for_copies(int64_t count) {
    if (step_.node->op == "StringSplit") return;
    int64_t given = 0;
    for (const Value* input : arguments_.inputs)
      if (input != nullptr && holds_strings(*input)) given += input->tensor().size();
    if (given == 0 || count <= given) return;
    int64_t bytes = 0;
    for (const Value* input : arguments_.inputs)
      if (input != nullptr && holds_strings(*input)) bytes += text_bytes(input->tensor());
    allocate(DType::kUint8, {count, bytes / given});
  }

  void* prepare(FunctionRef<std::shared_ptr<void>()> make) override {
    const auto prepared = step_.prepared.lock();
    if (!*prepared) *prepared = make();
    return prepared->get();
  }

  const Step& step_;
  const CpuResources& resources_;
  const CpuArguments& arguments_;
};

}  // namespace

void CpuResources::check_cancelled() const {
  if (run.cancel != nullptr && run.cancel->load()) throw Cancelled("the run was cancelled");
  if (run.deadline && std::chrono::steady_clock::now() > *run.deadline)
    throw Cancelled("the run passed its deadline");
}

void CpuResources::check_rank(std::size_t rank) const {
  if (rank > static_cast<std::size_t>(max_rank))
    throw error<LimitExceeded>("rank {} passes the limit of {}", rank, max_rank);
}

void call_cpu(const Step& step, const CpuResources& resources, const CpuArguments& arguments) {
  StepOnCpu call(step, resources, arguments);
  try {
    step.custom != nullptr ? run_custom(*step.custom, call) : step.definition->cpu(call);
    call.charge_text();
  } catch (const std::bad_alloc&) {
    throw ResourceExhausted("out of host memory");
  } catch (const std::length_error&) {
    throw LimitExceeded("a size is more than the host can address");
  }
}

std::optional<std::vector<Value>> fold_on_cpu(const Step& step, const CpuResources& resources,
                                              std::span<const Value* const> inputs,
                                              int64_t max_bytes) {
  std::vector<Value> outputs(step.node->outputs.size());
  try {
    call_cpu(step, resources, {.inputs = inputs, .outputs = outputs, .max_allocation = max_bytes});
  } catch (const PastMaxAllocation&) {
    return std::nullopt;
  }
  return outputs;
}

}  // namespace winnow
