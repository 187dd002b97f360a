// Random graphs on every device, against the reference. docs/property-tests.md tells how to run
// more of them, and how to get a failing one as files.
#include <fmt/ranges.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "cuda_kernels/tuning.h"
#include "tests/backend/property/random_graph.h"
#include "tests/support/harness.h"
#include "winnow/io.h"
#include "winnow/session.h"

namespace winnow::test::property {
namespace {

// A case is one graph on one set of inputs. The later sets meet a cached trace and a CUDA graph.
constexpr int kCasesPerGraph = 4;

int64_t setting(const char* variable, int64_t otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::stoll(value) : otherwise;
}

struct Outcome {
  std::vector<Value> outputs;
  std::string error;
  RunStats stats;
};

// What random data may rightly cause. Any other error is a fault of winnow's or of the generator's.
bool comes_from_data(std::string_view error) {
  for (const char* cause :
       {"out of range", "division by zero", "the 0 elements", "axis that is empty"})
    if (error.find(cause) != std::string_view::npos) return true;
  return false;
}

struct Trial {
  int64_t seed;
  Dice dice;
  RandomGraph graph;
  std::vector<std::vector<NamedValue>> inputs;

  Trial(int64_t number, const GraphStyle& style)
      : seed(number), dice(Dice(number).bits()), graph(random_graph(dice, style)) {
    for (int i = 0; i < kCasesPerGraph; ++i) inputs.push_back(graph.draw_inputs(dice));
  }

  std::vector<Outcome> run(const SessionOptions& options) const {
    const Session session = Session::from_bytes(graph.model, options);
    std::vector<Outcome> outcomes(inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      try {
        outcomes[i].outputs = session.run(inputs[i], {.stats = &outcomes[i].stats});
      } catch (const InvalidArgument& error) {
        if (!comes_from_data(error.what())) throw;
        outcomes[i].error = error.what();
      }
    }
    return outcomes;
  }

  // In ONNX's test layout, less the cases that fail.
  void save(const std::filesystem::path& folder, const std::vector<Outcome>& expected) const {
    std::filesystem::create_directories(folder);
    write_file(folder / "model.onnxtxt", graph.model);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::filesystem::path data =
          folder / fmt::format("{}_{}", expected[i].error.empty() ? "test_data_set" : "refused", i);
      std::filesystem::create_directory(data);
      for (std::size_t n = 0; n < inputs[i].size(); ++n)
        save_value(data / fmt::format("input_{}.pb", n), inputs[i][n]);
      for (std::size_t n = 0; n < expected[i].outputs.size(); ++n)
        save_value(data / fmt::format("output_{}.pb", n), {"", expected[i].outputs[n]});
    }
  }
};

// Sums of `elements` positive terms in two orders, or two roundings of a function.
Tolerance tolerance_for(DType type, int64_t elements) {
  const double sum_error =
      static_cast<double>(elements) * (type == DType::kFloat64 ? 0x1p-53 : 0x1p-24);
  if (type == DType::kFloat16) return {0x1p-10 + sum_error, 0x1p-24};
  return {(type == DType::kBFloat16 ? 0x1p-7 : 0) + sum_error};
}

enum class Rounding : uint8_t { kMayDiffer, kSame };

std::string difference(const Outcome& actual, const Outcome& expected, const RandomGraph& graph,
                       const std::function<Tolerance(DType)>& inexact) {
  if (actual.error != expected.error)
    return fmt::format("the error is '{}', not '{}'", actual.error, expected.error);
  for (std::size_t n = 0; n < actual.outputs.size(); ++n) {
    const Tolerance tolerance =
        graph.exact[n] ? Tolerance{} : inexact(expected.outputs[n].tensor().type());
    if (const auto text = mismatch(actual.outputs[n], expected.outputs[n], tolerance))
      return fmt::format("output {}: {}", n, *text);
  }
  return "";
}

// Lower limits bring the regimes of large inputs to small ones.
std::map<std::string, int64_t> random_tuning(Dice& dice) {
  std::map<std::string, int64_t> tuning;
  const int64_t rarity = dice.among({2, 5, 1000});
  for (const TuningEntry& entry : tuning_table())
    if (dice.one_in(rarity))
      tuning.emplace(entry.name,
                     std::clamp(dice.among<int64_t>({1, 2, 8, 64, 512}), entry.least, entry.value));
  return tuning;
}

SessionOptions random_gpu_options(Dice& dice, const GpuPool& pool) {
  return {.device = "cuda",
          .threads = 1,
          .pool = pool,
          .rewrites = dice.one_in(2),
          .fusion = false,
          .cuda_graphs = !dice.one_in(4),
          .separate_buffers = dice.one_in(3),
          .tuning = random_tuning(dice)};
}

class Property : public testing::Test {
 protected:
  // Calls `check` with one in `rarity` of the graphs that are asked for, after running the
  // reference. Each `part` has as many, with seeds of its own.
  void for_each_trial(int64_t rarity, const GraphStyle& style,
                      const std::function<void(Trial&)>& check, int part = 0) {
    const int64_t graphs =
        std::max<int64_t>(1, setting("WINNOW_PROPERTY_CASES", 2000) / kCasesPerGraph / rarity);
    const int64_t first = setting("WINNOW_PROPERTY_SEED", 1) + part * graphs;
    elements_ = 16 * style.elements;
    int64_t refused = 0;
    for (int64_t seed = first; seed < first + graphs; ++seed) {
      Trial trial(seed, style);
      try {
        reference_ = trial.run(
            {.device = "cpu", .threads = 1, .reference_kernels = true, .rewrites = false});
        refused +=
            std::ranges::count_if(reference_, [](const Outcome& o) { return !o.error.empty(); });
        if (const char* folder = std::getenv("WINNOW_PROPERTY_SAVE"))
          trial.save(std::filesystem::path(folder) / std::to_string(seed), reference_);
        check(trial);
      } catch (const Error& error) {
        ADD_FAILURE() << "seed " << seed << ": " << error.what() << "\n" << trial.graph.model;
      }
    }
    RecordProperty("cases", std::to_string(graphs * kCasesPerGraph));
    RecordProperty("refused", std::to_string(refused));
    EXPECT_LE(refused, graphs * kCasesPerGraph / 5 + 20)
        << "too few cases get as far as their outputs";
  }

  // Runs the trial, and gives its outcomes.
  std::vector<Outcome> expect(const Trial& trial, const SessionOptions& options,
                              const std::vector<Outcome>& expected, Rounding rounding) const {
    const auto inexact = [&](DType type) {
      return rounding == Rounding::kSame ? Tolerance{} : tolerance_for(type, elements_);
    };
    std::vector<Outcome> outcomes = trial.run(options);
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      const std::string text = difference(outcomes[i], expected[i], trial.graph, inexact);
      if (text.empty()) continue;
      ADD_FAILURE() << fmt::format(
          "seed {}, inputs {}: {}\non {} with {} threads, rewrites {}, fusion {}, graphs {}, "
          "separate buffers {}, tuning {}\n{}",
          trial.seed, i, text, options.device, options.threads, options.rewrites, options.fusion,
          options.cuda_graphs, options.separate_buffers, options.tuning, trial.graph.model);
      break;
    }
    return outcomes;
  }

  std::vector<Outcome> expect_reference(const Trial& trial, const SessionOptions& options) const {
    return expect(trial, options, reference_, Rounding::kMayDiffer);
  }

  std::string difference_from_reference(const Outcome& outcome, const Trial& trial, int i) const {
    return difference(outcome, reference_[i], trial.graph,
                      [&](DType type) { return tolerance_for(type, elements_); });
  }

 private:
  std::vector<Outcome> reference_;
  int64_t elements_ = 0;  // The most that one sum takes.
};

TEST_F(Property, EveryDeviceGivesTheReferencesAnswer) {
  const std::optional<GpuPool> pool = has_gpu() ? std::optional(GpuPool()) : std::nullopt;
  int64_t gpu_nodes = 0, cpu_nodes = 0;
  for_each_trial(1, {}, [&](Trial& trial) {
    expect_reference(trial, {.device = "cpu", .threads = 1});
    if (!pool) return;
    for (const Outcome& outcome : expect_reference(trial, random_gpu_options(trial.dice, *pool))) {
      gpu_nodes += outcome.stats.gpu_nodes;
      cpu_nodes += outcome.stats.cpu_nodes;
    }
  });
  RecordProperty("gpu_nodes", std::to_string(gpu_nodes));
  RecordProperty("cpu_nodes", std::to_string(cpu_nodes));
  EXPECT_LE(cpu_nodes, gpu_nodes / 4) << "the CPU is mostly compared with itself";
}

TEST_F(Property, TheGpuGivesItAcrossManyBlocks) {
  WINNOW_REQUIRE_GPU();
  const GpuPool pool;
  for_each_trial(20, {.elements = 40'000, .most_steps = 2}, [&](Trial& trial) {
    expect_reference(trial, random_gpu_options(trial.dice, pool));
  });
}

TEST_F(Property, FusionChangesNoBit) {
  WINNOW_REQUIRE_GPU();
  const GpuPool pool;
  for_each_trial(50, {.elements = 600, .most_steps = 8}, [&](Trial& trial) {
    SessionOptions options = random_gpu_options(trial.dice, pool);
    options.tuning.erase("max_32_bit_span");  // Only 32-bit offsets are fused.
    const std::vector<Outcome> unfused = expect_reference(trial, options);
    options.fusion = true;
    expect(trial, options, unfused, Rounding::kSame);
  });
}

// A caller with one buffer for each input, which it overwrites as soon as a call has returned.
class Caller {
 public:
  explicit Caller(Session session) : session_(std::move(session)) {}

  Outcome run(const std::vector<NamedValue>& inputs, bool enqueues) {
    buffers_.resize(inputs.size());
    std::vector<NamedValue> values;
    std::vector<Feed> feeds;
    for (const auto& [name, value] : inputs) {
      const Tensor& tensor = value.tensor();
      std::vector<int64_t>& buffer = buffers_[values.size()];
      buffer.resize(std::max<std::size_t>(buffer.size(), tensor.bytes() / 8 + 1));
      if (tensor.size() > 0) std::memcpy(buffer.data(), tensor.data(), tensor.bytes());
      values.push_back({name, Tensor(tensor.type(), tensor.extents(), buffer.data())});
      feeds.push_back({name, values.back().value});
    }
    Outcome outcome;
    try {
      if (enqueues) {
        const PendingRun pending = session_.enqueue(feeds, {.run = {.stats = &outcome.stats}});
        scribble();
        for (const Tensor& output : pending.download()) outcome.outputs.emplace_back(output);
      } else {
        outcome.outputs = session_.run(values, {.stats = &outcome.stats});
      }
    } catch (const InvalidArgument& error) {
      outcome.error = error.what();
    }
    scribble();
    return outcome;
  }

 private:
  void scribble() {
    for (std::vector<int64_t>& buffer : buffers_) std::ranges::fill(buffer, 0x0101010101010101);
  }

  Session session_;
  std::vector<std::vector<int64_t>> buffers_;
};

// In parts, so that the shards of a test run share the compiling.
class Defaults : public Property, public testing::WithParamInterface<int> {};

TEST_P(Defaults, ServeChangingRequestsFromReusedBuffers) {
  WINNOW_REQUIRE_GPU();
  const GpuPool pool;
  int64_t runs = 0, replayed = 0;
  const GraphStyle style{.elements = 600, .as_served = true};
  for_each_trial(
      6, style,
      [&](Trial& trial) {
        const bool enqueues = trial.dice.one_in(3);
        const char* device = trial.dice.one_in(5) ? "auto" : "cuda";
        Caller caller(Session::from_bytes(trial.graph.model, {.device = device, .pool = pool}));
        for (const int i : {0, 1, 0, 2, 0, 3, 1, 0}) {
          if (i == 2) {
            std::vector<NamedValue> bad = trial.inputs[0];
            bad.back().value = scalar(7);
            EXPECT_NE(caller.run(bad, enqueues).error, "") << "seed " << trial.seed;
          }
          const Outcome outcome = caller.run(trial.inputs[i], enqueues);
          ++runs;
          replayed += outcome.stats.replayed;
          const std::string text = difference_from_reference(outcome, trial, i);
          ASSERT_EQ(text, "") << "seed " << trial.seed << ", inputs " << i << " on " << device
                              << (enqueues ? ", enqueued\n" : "\n") << trial.graph.model;
        }
      },
      GetParam());
  EXPECT_GE(replayed, runs / 2) << "the cached traces are hardly tested";
}

INSTANTIATE_TEST_SUITE_P(Property, Defaults, testing::Range(0, 4));

TEST_F(Property, ThreadsChangeNoBit) {
  for_each_trial(25, {.elements = 300'000, .most_steps = 2}, [&](Trial& trial) {
    const std::vector<Outcome> serial = expect_reference(trial, {.device = "cpu", .threads = 1});
    for (const int threads : {2, 5})
      expect(trial, {.device = "cpu", .threads = threads}, serial, Rounding::kSame);
  });
}

// tests/conformance/test_random_graphs.py saves these, and gives them to ONNX Runtime.
TEST_F(Property, PortableGraphsGiveTheReferencesAnswer) {
  for_each_trial(5, {.elements = 300, .portable = true},
                 [&](Trial& trial) { expect_reference(trial, {.device = "cpu", .threads = 1}); });
}

}  // namespace
}  // namespace winnow::test::property
