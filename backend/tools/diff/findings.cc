#include "backend/tools/diff/findings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace winnow::diff {
namespace {

constexpr std::size_t kMaxListedOutputs = 5;

bool fails(const Finding& finding) { return !finding.difference.passed(); }

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string errors_text(const Errors& errors) {
  return fmt::format("absolute {:.3g}, relative {:.3g}, {:.0f} ULP", errors.absolute,
                     errors.relative, errors.ulps);
}

std::string histogram_text(const Difference& difference) {
  std::vector<std::string> bins;
  for (std::size_t i = 0; i < kUlpBins.size(); ++i) {
    const bool last = i + 1 == kUlpBins.size();
    const std::string upper = last ? "+"
                              : kUlpBins[i + 1] - 1 == kUlpBins[i]
                                  ? ""
                                  : fmt::format("-{}", kUlpBins[i + 1] - 1);
    bins.push_back(fmt::format("{}{}: {}", kUlpBins[i], upper, difference.histogram[i]));
  }
  return fmt::format("{}", fmt::join(bins, " | "));
}

std::string remedy(const Difference& difference) {
  const auto [relative, absolute] = difference.least;
  if (!difference.tolerance) return "compared by bits, so no tolerance applies";
  if (std::isinf(absolute)) return "no tolerance would pass";
  std::string text = fmt::format("would pass with --atol {:.3g}", round_up_tolerance(absolute));
  if (!std::isinf(relative))
    text += fmt::format(", or with --rtol {:.3g}", round_up_tolerance(relative));
  return text;
}

// Writes about one check, in lines.
class CheckText {
 public:
  CheckText(const Report& report, const DataSetReport& data, const CheckKind& kind)
      : data_(data),
        check_(*(data.*kind.check)),
        is_plan_(kind.check == &DataSetReport::plan),
        expected_(kind.check == &DataSetReport::against ? "the other runtime" : "the reference"),
        actual_(kind.check == &DataSetReport::against ? "winnow"
                : report.on_gpu                       ? "the GPU run"
                                                      : "the tuned run") {}

  std::string summary() const {
    std::vector<std::string> parts;
    for (const auto& [findings, noun] :
         {std::pair(&check_.nodes, "node"), std::pair(&check_.outputs, "output")}) {
      if (findings->empty()) continue;
      const auto exact = std::ranges::count_if(*findings, [](const Finding& finding) {
        return finding.compared && finding.difference.exact();
      });
      const auto failing = std::ranges::count_if(*findings, fails);
      parts.push_back(fmt::format("{}, {} bit for bit{}", counted(std::ssize(*findings), noun),
                                  exact,
                                  failing > 0 ? fmt::format(", {} differing", failing) : ""));
    }
    const RunStats& stats = data_.plan_stats;
    if (is_plan_ && stats.launches > 0)
      parts.push_back(fmt::format("{} launch{}{}", stats.launches, stats.launches == 1 ? "" : "es",
                                  stats.cuda_graph ? " in a CUDA graph" : ""));
    return fmt::format("{}", fmt::join(parts, "; "));
  }

  std::vector<std::string> details() && {
    if (check_.first) {
      describe("first to differ", *check_.first);
      if (check_.passed) lines_.emplace_back("  this does not reach the outputs");
    }
    if (!check_.error.empty() && !check_.first) lines_.push_back(check_.error);
    for (const Finding& node : check_.nodes)
      if (node.note.find("near tie") != std::string::npos && node.note != check_.first->note)
        lines_.push_back(fmt::format("{}: {}", subject(node), node.note));
    describe_outputs();
    if (!check_.note.empty()) lines_.push_back(check_.note);
    return std::move(lines_);
  }

 private:
  static std::string subject(const Finding& finding) {
    std::string text = fmt::format("node '{}' ({}", finding.node, finding.op);
    if (finding.place) text += fmt::format(", on {}", place_key(*finding.place));
    if (finding.execution > 0) text += fmt::format(", visit {}", finding.execution + 1);
    return text + ")";
  }

  void describe_outputs() {
    std::size_t listed = 0;
    for (const Finding& output : check_.outputs) {
      const std::string label = fmt::format("output '{}'", output.value);
      if (!fails(output)) {
        if (!output.note.empty()) lines_.push_back(fmt::format("{}: {}", label, output.note));
        if (output.fp64) lines_.push_back(fmt::format("{}: {}", label, nearer(*output.fp64)));
      } else if (check_.first && check_.first->value == output.value && output.note.empty()) {
        continue;
      } else if (listed++ < kMaxListedOutputs) {
        lines_.push_back(output.node.empty() ? label
                                             : fmt::format("{} of {}", label, subject(output)));
        describe(output);
      }
    }
    if (listed > kMaxListedOutputs)
      lines_.push_back(fmt::format("{} more outputs differ", listed - kMaxListedOutputs));
  }

  void describe(std::string_view label, const Finding& finding) {
    lines_.push_back(fmt::format("{}: {}{}", label, subject(finding),
                                 finding.value.empty() ? "" : ", value '" + finding.value + "'"));
    describe(finding);
  }

  void describe(const Finding& finding) {
    const Difference& difference = finding.difference;
    const auto line = [&](const std::string& text) { lines_.push_back("  " + text); };
    if (!difference.problem.empty()) {
      line(difference.problem);
    } else {
      const Element& first = *difference.first;
      line(fmt::format(
          "{} of {} differ{}", difference.failing, counted(difference.elements, "element"),
          difference.tolerance
              ? fmt::format(" by more than rtol {:.3g} and atol {:.3g}",
                            difference.tolerance->relative, difference.tolerance->absolute)
              : ""));
      line(fmt::format("at {}: {} in {}, {} in {} ({})", to_string(first.index), first.expected,
                       expected_, first.actual, actual_, errors_text(first.errors)));
      line("largest errors: " + errors_text(difference.largest));
      line("elements by ULP: " + histogram_text(difference));
      line(remedy(difference));
    }
    if (finding.fp64) line(nearer(*finding.fp64));
    if (!finding.note.empty()) line(finding.note);
  }

  std::string nearer(const Fp64Errors& errors) const {
    return fmt::format("off from fp64 by {:.3g} in {} and {:.3g} in {}: {} is nearer",
                       errors.expected, expected_, errors.actual, actual_,
                       errors.expected == errors.actual  ? "neither"
                       : errors.expected < errors.actual ? expected_
                                                         : actual_);
  }

  const DataSetReport& data_;
  const Check& check_;
  bool is_plan_;
  std::string_view expected_;
  std::string_view actual_;
  std::vector<std::string> lines_;
};

std::string placement(const DataSetReport& data) {
  return fmt::format("{} on the GPU, {} on the CPU, {} settled on the host",
                     counted(data.gpu_nodes, "node"), data.cpu_nodes, data.host_nodes);
}

std::string xml(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text))
    escaped += c == '&'   ? "&amp;"
               : c == '<' ? "&lt;"
               : c == '>' ? "&gt;"
               : c == '"' ? "&quot;"
                          : std::string(1, c);
  return escaped;
}

struct Suite {
  std::string name;
  std::string cases;
  int tests = 0;
  int failures = 0;

  void add(std::string_view test, bool passed, const std::vector<std::string>& lines) {
    ++tests;
    failures += passed ? 0 : 1;
    std::string body;
    for (const std::string& line : lines) body += xml(line) + "\n";
    cases += fmt::format(
        "    <testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", xml(name), xml(test),
        passed ? fmt::format("<system-out>{}</system-out>", body)
               : fmt::format("<failure message=\"{}\">{}</failure>", xml(lines.front()), body));
  }
};

}  // namespace

bool DataSetReport::passed() const {
  return std::ranges::all_of(kChecks, [&](const CheckKind& kind) {
    return !(this->*kind.check) || (this->*kind.check)->passed;
  });
}

int64_t Report::gpu_nodes() const {
  int64_t most = 0;
  for (const DataSetReport& data : data_sets)
    most = std::max(most, data.isolated ? data.gpu_nodes : data.plan_stats.gpu_nodes);
  return most;
}

std::string Report::vacuity() const {
  if (data_sets.empty()) return "no data set was compared";
  if (on_gpu && gpu_nodes() == 0)
    return "no node ran on the GPU, so the CPU was compared with itself; `winnow plan` says why";
  const auto compares_nothing = [](const DataSetReport& data) {
    const Check& last = data.against ? *data.against : *data.plan;
    return data.passed() && std::ranges::none_of(last.outputs, &Finding::compared) &&
           (data.against ? last : *data.isolated).nodes.empty();
  };
  if (std::ranges::all_of(data_sets, compares_nothing))
    return "every value depends on random numbers, so nothing was compared";
  return "";
}

bool Report::passed() const {
  return vacuity().empty() && std::ranges::all_of(data_sets, &DataSetReport::passed);
}

std::string printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  std::string result;
  for (std::size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] == '\\' && (quoted[i + 1] == '"' || quoted[i + 1] == '\\')) ++i;
    result += quoted[i];
  }
  return result;
}

double round_up_tolerance(double tolerance) {
  if (tolerance <= 0 || std::isinf(tolerance)) return tolerance;
  const double unit = std::pow(10.0, std::floor(std::log10(tolerance)) - 2);
  return (std::floor(tolerance / unit + 1e-6) + 1) * unit;
}

const char* place_key(Place place) {
  constexpr const char* kKeys[] = {"cpu", "cuda", "host"};
  return kKeys[static_cast<int>(place)];
}

std::string as_text(const Report& report) {
  std::string text;
  for (const DataSetReport& data : report.data_sets) {
    text += printable(data.name) + (data.isolated ? ": " + placement(data) : "") + "\n";
    for (const CheckKind& kind : kChecks) {
      if (!(data.*kind.check)) continue;
      CheckText check(report, data, kind);
      text += fmt::format("  {:17}  {:7}  {}\n", kind.title,
                          (data.*kind.check)->passed ? "ok" : "DIFFERS", check.summary());
      for (const std::string& line : std::move(check).details())
        text += fmt::format("    {}\n", printable(line));
    }
  }
  const auto failed = std::ssize(report.data_sets) -
                      std::ranges::count_if(report.data_sets, &DataSetReport::passed);
  if (!report.vacuity().empty()) text += report.vacuity() + "\n";
  return text + fmt::format("{}: {} of {} differ on {}; {} ran on the GPU\n",
                            report.passed() ? "PASS" : "FAIL", failed,
                            counted(std::ssize(report.data_sets), "data set"), report.device,
                            counted(report.gpu_nodes(), "node"));
}

std::string as_junit(const Report& report) {
  std::vector<Suite> suites;
  for (const DataSetReport& data : report.data_sets) {
    Suite& suite = suites.emplace_back(Suite{data.name});
    for (const CheckKind& kind : kChecks) {
      if (!(data.*kind.check)) continue;
      std::vector<std::string> lines = CheckText(report, data, kind).details();
      lines.push_back(CheckText(report, data, kind).summary());
      suite.add(kind.title, (data.*kind.check)->passed, lines);
    }
  }
  if (!report.vacuity().empty())
    suites.emplace_back(Suite{report.device})
        .add("something was compared", false, {report.vacuity()});

  std::string body;
  int tests = 0, failures = 0;
  for (const Suite& suite : suites) {
    tests += suite.tests;
    failures += suite.failures;
    body +=
        fmt::format("  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\">\n{}  </testsuite>\n",
                    xml(suite.name), suite.tests, suite.failures, suite.cases);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      "<testsuites name=\"winnow diff\" tests=\"{}\" failures=\"{}\">\n{}</testsuites>\n",
      tests, failures, body);
}

}  // namespace winnow::diff
