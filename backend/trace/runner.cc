#include "backend/trace/runner.h"

#include "core/elements.h"
#include "core/overloaded.h"

namespace winnow {

void run_step(const TraceStep& step, Runner& runner) {
  std::visit(Overloaded{[](const Guard&) {}, [&](const auto& work) { runner.run(work); }}, step);
}

bool overtakes_checks(const TraceStep& step) {
  const auto* on_cpu = std::get_if<CpuStep>(&step);
  return on_cpu != nullptr && on_cpu->overtakes_checks;
}

bool holds(const Guard& guard, const Runner& runner) {
  for (std::size_t i = 0; i < guard.items.size(); ++i) {
    if (guard.kind == Guard::Kind::kCounts) {
      if (runner.count(guard.items[i]) != guard.expected[0].tensor().values<int64_t>()[i])
        return false;
      continue;
    }
    const Value &actual = runner.value(guard.items[i]), &expected = guard.expected[i];
    if (actual.kind() != expected.kind()) return false;
    if (actual.kind() != ValueKind::kTensor) continue;
    const Tensor &a = actual.tensor(), &b = expected.tensor();
    if (a.type() != b.type() || a.extents() != b.extents()) return false;
    if (guard.kind == Guard::Kind::kElements && !identical(a, b)) return false;
  }
  return true;
}

Guard observe(Guard::Kind kind, std::vector<int> items, const Runner& runner) {
  Guard guard{kind, std::move(items)};
  if (kind == Guard::Kind::kCounts) {
    Extents counts;
    for (const int slot : guard.items) counts.push_back(runner.count(slot));
    guard.expected.emplace_back(Tensor::of({std::ssize(counts)}, counts));
    return guard;
  }
  for (const int host_register : guard.items) {
    const Value& value = runner.value(host_register);
    guard.expected.push_back(kind == Guard::Kind::kOutlines
                                 ? outline_of(value)
                                 : *facts_about(value, Origin::kReadBack).known);
  }
  return guard;
}

}  // namespace winnow
