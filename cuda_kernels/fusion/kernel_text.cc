#include "cuda_kernels/fusion/kernel_text.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "cuda_kernels/primitives/divisor.h"

namespace winnow {

std::string_view word_type(int bytes) {
  constexpr std::string_view kWords[] = {"uint8_t", "uint16_t", "uint32_t", "uint64_t"};
  return kWords[std::countr_zero(static_cast<unsigned>(bytes))];
}

std::string type_name(DType type) {
  if (type == DType::kFloat16) return "Half";
  if (type == DType::kBFloat16) return "BFloat16";
  const std::string name(dtype_name(type));
  return name.find("int") != std::string::npos ? name + "_t" : name;
}

KernelText::KernelText(DeviceRef run_state, bool rereads)
    : rereads_(rereads), declarations_("RunState* state") {
  launch_.name = "fused";
  launch_.add_pointer(run_state, true);
  include("prelude.cuh");
}

void KernelText::include(std::string_view header) {
  const std::string directive = fmt::format("#include \"cuda_kernels/fusion/{}\"\n", header);
  if (includes_.find(directive) == std::string::npos) includes_ += directive;
}

Expression KernelText::declare(std::string_view type) {
  Expression name = fresh('p');
  declarations_.append(",\n    ").append(type).append(" ").append(name);
  return name;
}

Expression KernelText::parameter(const ArgumentKey& key, std::string_view type, const void* value,
                                 std::size_t bytes) {
  for (const Parameter& known : parameters_)
    if (known.key == key && known.type == type) return known.name;
  launch_.add_value(value, bytes);
  return parameters_.emplace_back(Parameter{key, type, declare(type)}).name;
}

Expression KernelText::pointer(const DeviceRef& ref, int element_bytes, bool writes) {
  for (const Pointer& known : pointers_)
    if (known.ref.buffer == ref.buffer && known.ref.offset == ref.offset &&
        known.element_bytes == element_bytes && known.writes == writes)
      return known.name;
  launch_.add_pointer(ref, writes);
  const Expression name =
      declare(fmt::format("{}{}*{}", writes ? "" : "const ", word_type(element_bytes),
                          rereads_ ? "" : " __restrict__"));
  return pointers_.emplace_back(Pointer{ref, element_bytes, writes, name}).name;
}

Expression KernelText::writable(const DeviceRef& ref, std::string_view pointee) {
  launch_.add_pointer(ref, true);
  return declare(std::string(pointee) + "*");
}

Expression KernelText::integer(const ArgumentKey& key, const Dim& value) {
  if (value.is_known()) return parameter(key, "int64_t", &value.offset, sizeof(value.offset));
  auto size = std::ranges::find_if(sizes_, [&](const Size& known) {
    const Dim& dim = known.dim;
    return dim.count == value.count && dim.scale == value.scale && dim.offset == value.offset &&
           dim.low == value.low && dim.high == value.high;
  });
  if (size == sizes_.end()) {
    launch_.add_value(&value, sizeof(value));
    size = sizes_.insert(size, {value, declare("Dim")});
  }
  if (size->value.empty()) {
    size->value = fresh('s');
    body_ += fmt::format("  const int64_t {0} = {1}.at(state->counts[{1}.count]);\n", size->value,
                         size->parameter);
  }
  return size->value;
}

Expression KernelText::offset(const ArgumentKey& key, const Dim& value) {
  if (!value.is_known()) return "uint32_t(" + integer(key, value) + ")";
  const auto wrapped = static_cast<uint32_t>(value.offset);
  return parameter(key, "uint32_t", &wrapped, sizeof(wrapped));
}

KernelText::Split KernelText::divide(const Expression& number, const ArgumentKey& key,
                                     const Dim& by) {
  Expression quotient, divisor;
  if (by.is_known()) {
    const Divisor<uint32_t> value(by.offset);
    const Expression name = parameter(key, "Divisor<uint32_t>", &value, sizeof(value));
    divisor = name + ".divisor";
    quotient = let("uint32_t", name + ".quotient(" + number + ")");
  } else {
    divisor = offset(key, by);
    quotient = let("uint32_t", number + " / " + divisor);
  }
  return {quotient, let("uint32_t", number + " - " + quotient + " * " + divisor)};
}

void KernelText::write_line(fmt::string_view format, fmt::format_args args) {
  stage_.append(2 * (scopes_.size() + 1), ' ');
  fmt::vformat_to(std::back_inserter(stage_), format, args);
  stage_ += '\n';
}

Expression KernelText::let(std::string_view type, const Expression& value) {
  std::string key = std::string(type).append(value);
  if (const Expression* known = recall(key)) return *known;
  const Expression name = fresh('v');
  line("const {} {} = {};", type, name, value);
  remember(std::move(key), name);
  return name;
}

Expression KernelText::variable(std::string_view type, const Expression& value) {
  const Expression name = fresh('v');
  line("{} {} = {};", type, name, value);
  return name;
}

const Expression* KernelText::recall(std::string_view key) const {
  for (const auto& [known, name] : remembered_)
    if (known == key) return &name;
  return nullptr;
}

void KernelText::remember(std::string key, const Expression& name) {
  remembered_.emplace_back(std::move(key), name);
}

void KernelText::open(std::string_view head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  scopes_.push_back(remembered_.size());
}

void KernelText::close(std::string_view tail) {
  remembered_.resize(scopes_.back());
  scopes_.pop_back();
  line("}}{}", tail);
}

void KernelText::end_stage() {
  body_ += stage_;
  stage_.clear();
  remembered_.clear();
  for (Size& size : sizes_) size.value.clear();
}

std::string KernelText::source(int max_threads, int min_blocks) {
  end_stage();
  return fmt::format(
      "{}\nnamespace winnow {{\n\nextern \"C\" __global__ void __launch_bounds__({}, {}) {}(\n"
      "    {}) {{\n{}}}\n\n}}  // namespace winnow\n",
      includes_, max_threads, min_blocks, kEntryName, declarations_, body_);
}

}  // namespace winnow
