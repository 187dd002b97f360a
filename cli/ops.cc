#include "cli/ops.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "winnow/operators.h"

namespace winnow::cli {
namespace {

using Operators = std::vector<OperatorInfo>;

constexpr std::string_view kMarkdownHead = R"(# Operators

`winnow ops --markdown` writes this page, and `winnow ops --json` gives the same facts to programs.

The types are those of an op's data: its first input or output that may have more than one. An op runs on the CPU for all of them. "From 13" marks the types that ONNX allows from that opset on.

| CUDA column | Meaning |
| --- | --- |
| yes, or a list of types | It has a CUDA kernel for these types. For others it runs on the CPU |
| no | It runs on the CPU |
| no kernel needed | Constants, shapes and control flow are settled while a run is planned. Bodies are placed node by node |
| as its rewrite | Other ops stand for it; see [Models](models.md). Each is placed by its own row |
| as its function | Likewise, from the body that ONNX defines |
| unsupported | A model that uses it is refused |
)";

const char* implementation_name(Implementation implementation) {
  constexpr const char* kNames[] = {"none", "kernel", "planner", "rewrite", "function"};
  return kNames[static_cast<int>(implementation)];
}

std::string opsets(const OperatorInfo& op) {
  if (op.first_opset == op.last_opset) return std::to_string(op.first_opset);
  return fmt::format("{}-{}", op.first_opset, op.last_opset);
}

std::string types(const OperatorInfo& op) {
  std::map<int, std::vector<std::string_view>> by_opset;
  for (const OperatorType& each : op.types)
    by_opset[each.first_opset].push_back(dtype_name(each.type));
  std::vector<std::string> groups;
  for (const auto& [opset, names] : by_opset) {
    const std::string since = opset > op.first_opset ? fmt::format("from {}: ", opset) : "";
    groups.push_back(fmt::format("{}{}", since, fmt::join(names, ", ")));
  }
  return groups.empty() ? "not in ONNX" : fmt::to_string(fmt::join(groups, "; "));
}

std::string cuda(const OperatorInfo& op) {
  if (op.implementation == Implementation::kNone) return "unsupported";
  if (op.implementation == Implementation::kPlanner) return "no kernel needed";
  if (op.implementation != Implementation::kKernel)
    return fmt::format("as its {}", implementation_name(op.implementation));
  std::vector<std::string_view> with;
  std::vector<std::string_view> without;
  for (const OperatorType& each : op.types)
    (each.has_cuda_kernel ? with : without).push_back(dtype_name(each.type));
  if (with.empty()) return "no";
  if (without.empty()) return "yes";
  return with.size() <= without.size() ? fmt::to_string(fmt::join(with, ", "))
                                       : fmt::format("all but {}", fmt::join(without, ", "));
}

// `heading` gets a domain, and `row` an op's name, opsets, CUDA support and types.
void print_tables(const Operators& ops, std::string_view heading, std::string_view row) {
  std::string_view domain;
  for (const OperatorInfo& op : ops) {
    if (std::exchange(domain, op.domain) != op.domain) fmt::print(fmt::runtime(heading), domain);
    fmt::print(fmt::runtime(row), op.name, opsets(op), cuda(op), types(op));
  }
}

void print_json(const Operators& ops) {
  nlohmann::json all = nlohmann::json::array();
  for (const OperatorInfo& op : ops) {
    nlohmann::json listed = nlohmann::json::array();
    for (const auto& [type, first_opset, has_cuda_kernel] : op.types)
      listed.push_back({{"type", dtype_name(type)},
                        {"first_opset", first_opset},
                        {"has_cuda_kernel", has_cuda_kernel}});
    all.push_back({{"domain", op.domain},
                   {"name", op.name},
                   {"first_opset", op.first_opset},
                   {"last_opset", op.last_opset},
                   {"implementation", implementation_name(op.implementation)},
                   {"types", listed}});
  }
  fmt::print("{}\n", all.dump(2));
}

Operators operators_named(const std::vector<std::string>& names) {
  Operators ops = operators();
  if (names.empty()) return ops;
  for (const std::string& name : names)
    if (std::none_of(ops.begin(), ops.end(), [&](const auto& op) { return op.name == name; }))
      throw InvalidArgument(fmt::format("there is no op '{}'", name));
  std::erase_if(ops, [&](const OperatorInfo& op) {
    return std::find(names.begin(), names.end(), op.name) == names.end();
  });
  return ops;
}

}  // namespace

ExitCode OpsCommand::execute() const {
  const Operators ops = operators_named(names);
  if (json) {
    print_json(ops);
  } else if (markdown) {
    fmt::print("{}", kMarkdownHead);
    print_tables(ops, "\n## {}\n\n| Op | Opsets | CUDA | Types |\n| --- | --- | --- | --- |\n",
                 "| {} | {} | {} | {} |\n");
  } else {
    print_tables(ops, "{}\n", "  {:<28} opsets {:<6} CUDA: {}\n      {}\n");
  }
  return kDone;
}

}  // namespace winnow::cli
