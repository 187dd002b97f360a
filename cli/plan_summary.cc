// What `winnow plan` prints first. It has at most 24 lines, whatever the model.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "cli/counts.h"
#include "cli/plan.h"

namespace winnow::cli {
namespace {

constexpr std::size_t kColumns = 100;
constexpr std::size_t kMostReasons = 3;
constexpr std::size_t kMostWaits = 4;

class Tally {
 public:
  void add(const std::string& name) { ++counts_[name]; }
  bool empty() const { return counts_.empty(); }

  // The commonest first.
  std::vector<std::pair<std::string, int64_t>> ranked() const {
    std::vector<std::pair<std::string, int64_t>> all(counts_.begin(), counts_.end());
    std::ranges::stable_sort(all, std::greater(), &std::pair<std::string, int64_t>::second);
    return all;
  }

  // Such as "  GPU   Conv x88, Mul x3, TopK and 12 more".
  std::string line(std::string_view label) const {
    constexpr std::size_t kRoomForTheRest = 15;
    std::string text = fmt::format("  {:9}", label);
    std::size_t listed = 0;
    for (const auto& [name, count] : ranked()) {
      const std::string word = count == 1 ? name : fmt::format("{} x{}", name, count);
      if (listed > 0 && text.size() + word.size() + kRoomForTheRest > kColumns)
        return text + fmt::format(" and {} more\n", counts_.size() - listed);
      text += (listed++ == 0 ? "" : ", ") + word;
    }
    return text + "\n";
  }

 private:
  std::map<std::string, int64_t> counts_;
};

std::string totals(const Plan& plan) {
  const auto placed = [&](Place place) {
    return std::ranges::count(plan.nodes, place, &PlannedNode::place);
  };
  std::size_t launches = 0;
  for (const PlannedSegment& segment : plan.segments) launches += segment.launches.size();
  return fmt::format("{} on the GPU, {} on the CPU, {} settled on the host; {}, {}{}\n",
                     counted(placed(Place::kCuda), "node"), placed(Place::kCpu),
                     placed(Place::kHost), counted(launches, "launch"),
                     counted(plan.segments.size(), "wait"),
                     plan.replayable ? "; replayed with no work on the host" : "");
}

std::string ops_and_memory(const Plan& plan) {
  std::map<Place, Tally> ops;
  for (const PlannedNode& node : plan.nodes) ops[node.place].add(node.op);
  std::string text;
  for (const auto& [place, label] :
       {std::pair{Place::kCuda, "GPU"}, {Place::kCpu, "CPU"}, {Place::kHost, "Host"}})
    if (!ops[place].empty()) text += ops[place].line(label);
  if (plan.segments.empty()) return text;

  int64_t arena = 0, uploaded = 0, downloaded = 0;
  for (const PlannedSegment& segment : plan.segments) {
    arena = std::max(arena, segment.arena_bytes);
    for (const PlannedTransfer& upload : segment.uploads) uploaded += upload.bytes;
    for (const PlannedTransfer& download : segment.downloads) downloaded += download.bytes;
  }
  return text + fmt::format("  {:9}{} in the largest arena, {} uploaded, at most {} downloaded\n",
                            "Bytes", arena, uploaded, downloaded);
}

std::string reasons_for_the_cpu(const Plan& plan) {
  Tally reasons;
  std::map<std::string, Tally> ops;
  for (const PlannedNode& node : plan.nodes) {
    if (node.place != Place::kCpu) continue;
    reasons.add(node.reason);
    ops[node.reason].add(node.op);
  }
  const auto ranked = reasons.ranked();
  std::string text = ranked.empty() ? "" : "\nWhy nodes are on the CPU\n";
  for (std::size_t i = 0; i < std::min(ranked.size(), kMostReasons); ++i)
    text += fmt::format("  {}\n{}", ranked[i].first, ops[ranked[i].first].line(""));
  if (ranked.size() > kMostReasons)
    text += fmt::format("  and {}\n", counted(ranked.size() - kMostReasons, "more reason"));
  return text;
}

// The wait at the run's end goes without saying.
std::string forced_waits(const Plan& plan) {
  Tally waits;
  for (const PlannedSegment& segment : plan.segments)
    if (!segment.wait_node.empty())
      waits.add(fmt::format("node '{}': {}", segment.wait_node, segment.wait_reason));
  const auto ranked = waits.ranked();
  std::string text = ranked.empty() ? "" : "\nWhat forces a wait\n";
  for (std::size_t i = 0; i < std::min(ranked.size(), kMostWaits); ++i) {
    const auto& [cause, times] = ranked[i];
    text += fmt::format("  {}{}\n", cause, times == 1 ? "" : fmt::format(" ({} times)", times));
  }
  if (ranked.size() > kMostWaits)
    text += fmt::format("  and {}\n", counted(ranked.size() - kMostWaits, "more node"));
  return text;
}

}  // namespace

std::string plan_summary(const Plan& plan) {
  std::string text = totals(plan);
  if (!plan.incomplete.empty())
    text += fmt::format("The plan stops early: {}. Give real inputs with --data or --input.\n",
                        plan.incomplete);
  return text + ops_and_memory(plan) + reasons_for_the_cpu(plan) + forced_waits(plan);
}

}  // namespace winnow::cli
