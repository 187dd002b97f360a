#include "cuda_kernels/fusion/kernel_text.h"

#include <fmt/ranges.h>

#include "cuda_kernels/primitives/divisor.h"

namespace winnow {

std::string word_type(int bytes) { return fmt::format("uint{}_t", 8 * bytes); }

std::string type_name(DType type) {
  if (type == DType::kFloat16) return "Half";
  if (type == DType::kBFloat16) return "BFloat16";
  const std::string name(dtype_name(type));
  return name.find("int") != std::string::npos ? name + "_t" : name;
}

KernelText::KernelText(DeviceRef run_state) : declarations_{"RunState* state"} {
  launch_.name = "fused";
  launch_.add_pointer(run_state, true);
}

Expression KernelText::declare(const std::string& key, const std::string& type) {
  const Expression& name = parameters_[key] = fresh('p');
  declarations_.push_back(type + " " + name);
  return name;
}

Expression KernelText::parameter(const std::string& key, const std::string& type, const void* value,
                                 std::size_t bytes) {
  if (parameters_.contains(key + type)) return parameters_[key + type];
  launch_.add_value(value, bytes);
  return declare(key + type, type);
}

Expression KernelText::pointer(const DeviceRef& ref, int element_bytes, bool writes) {
  const std::string type =
      fmt::format("{}{}* __restrict__", writes ? "" : "const ", word_type(element_bytes));
  const std::string key = fmt::format("buffer {}+{} {}", ref.buffer, ref.offset, type);
  if (parameters_.contains(key)) return parameters_[key];
  launch_.add_pointer(ref, writes);
  return declare(key, type);
}

Expression KernelText::integer(const std::string& key, const Dim& value) {
  if (value.is_known()) return parameter(key, "int64_t", &value.offset, sizeof(value.offset));
  const std::string size_key = fmt::format("size {} {} {} {} {}", value.count, value.scale,
                                           value.offset, value.low, value.high);
  if (!parameters_.contains(size_key)) {
    const Expression dim = parameter(size_key, "Dim", &value, sizeof(value));
    parameters_[size_key] = fresh('s');
    sizes_ += fmt::format("const int64_t {} = {}.at(state->counts[{}.count]);\n",
                          parameters_[size_key], dim, dim);
  }
  return parameters_[size_key];
}

Expression KernelText::offset(const std::string& key, const Dim& value) {
  if (!value.is_known()) return fmt::format("uint32_t({})", integer(key, value));
  const auto wrapped = static_cast<uint32_t>(value.offset);
  return parameter(key, "uint32_t", &wrapped, sizeof(wrapped));
}

KernelText::Split KernelText::divide(const Expression& number, const std::string& key,
                                     const Dim& by) {
  Expression quotient, divisor;
  if (by.is_known()) {
    const Divisor<uint32_t> value(by.offset);
    const Expression name = parameter(key, "Divisor<uint32_t>", &value, sizeof(value));
    divisor = name + ".divisor";
    quotient = let("uint32_t", fmt::format("{}.quotient({})", name, number));
  } else {
    divisor = offset(key, by);
    quotient = let("uint32_t", fmt::format("{} / {}", number, divisor));
  }
  return {quotient, let("uint32_t", fmt::format("{} - {} * {}", number, quotient, divisor))};
}

Expression KernelText::let(const std::string& type, const Expression& value) {
  if (const Expression* known = recall(type + value)) return *known;
  const Expression name = fresh('v');
  line("const {} {} = {};", type, name, value);
  remember(type + value, name);
  return name;
}

Expression KernelText::variable(const std::string& type) {
  const Expression name = fresh('v');
  line("{} {} = 0;", type, name);
  return name;
}

const Expression* KernelText::recall(const std::string& key) const {
  for (const auto& scope : scopes_)
    if (const auto found = scope.find(key); found != scope.end()) return &found->second;
  return nullptr;
}

void KernelText::remember(const std::string& key, const Expression& name) {
  scopes_.back()[key] = name;
}

void KernelText::open(const std::string& head) {
  line("{} {{", head);
  scopes_.emplace_back();
}

void KernelText::close(const char* tail) {
  line("}}{}", tail);
  scopes_.pop_back();
}

// Without a block count, ptxas spills a few registers to fit one block more.
std::string KernelText::source(int block_threads) const {
  return fmt::format(
      "#include \"cuda_kernels/fusion/prelude.cuh\"\nnamespace winnow {{\n"
      "extern \"C\" __global__ void __launch_bounds__({}, 1) {}({}) {{\n{}{}}}\n}}\n",
      block_threads, kEntryName, fmt::join(declarations_, ", "), sizes_, body_);
}

}  // namespace winnow
