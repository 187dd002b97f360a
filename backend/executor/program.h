// A model made ready to run: each node with its definition, its placement, and what dies with it.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "backend/ops/registry.h"
#include "core/fork_safe.h"
#include "graph/partition.h"

namespace winnow {

struct Block;

struct Step {
  const Node* node = nullptr;
  const OpDef* definition = nullptr;
  const CustomOp* custom = nullptr;
  Placement placement;

  // The same for steps that do the same to their inputs, or -1.
  int operation = -1;

  std::vector<ValueId> dying;     // Values that nothing reads after this step.
  uint32_t sole_last_inputs = 0;  // A bit for each input that is dying and appears only once.
  uint32_t constant_inputs = 0;

  std::vector<std::unique_ptr<Block>> bodies;

  // What the op keeps between runs; see CpuCall::prepared.
  mutable ForkSafe<std::shared_ptr<void>> prepared;

  const Block& body(std::string_view attribute) const;
  InputUse use(int input) const;
};

struct Block {
  const Graph* graph = nullptr;
  std::deque<Step> steps;

  // Values of its own that no step frees: its outputs, and inputs that go unused.
  std::vector<ValueId> leftovers;
};

class Program {
 public:
  Program(Model model, const Registry& registry, bool for_gpu);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  const Model& model() const { return model_; }
  const Block& main() const { return main_; }
  const Partition& partition() const { return partition_; }

  // Null unless the value is a constant.
  const Value* constant(ValueId id) const {
    const std::optional<Value>& value = model_.values[id].constant;
    return value ? &*value : nullptr;
  }

  const std::string& name(ValueId id) const { return model_.values[id].name; }

 private:
  using Operations = std::map<std::pair<const OpDef*, std::string>, int>;

  Block compile(const Graph& graph, const Registry& registry, Operations& operations) const;
  void mark_last_uses(Block& block) const;

  Model model_;
  Partition partition_;
  Block main_;
};

// Why no CUDA kernel of `definition` takes such a value, or nothing.
std::string gpu_refusal(const OpDef& definition, ValueKind kind, DType type);

// What to install before its CUDA kernel can run, or nothing.
std::string missing_library(const OpDef& definition);

}  // namespace winnow
