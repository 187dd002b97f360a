// What a warm CPU run of a one-node model costs through the C++ API, freeing its outputs included.
#include <benchmark/benchmark.h>
#include <winnow/session.h>

#include <thread>

namespace {

using winnow::Tensor;

struct Case {
  const char* op;
  const char* graph;
};

constexpr Case kCases[] = {
    {"Neg", "(float[8] x) => (y) { y = Neg(x) }"},
    {"Less", "(float[8] x, float[2, 1] v) => (y) { y = Less(x, v) }"},
    {"Gather", "(float[8] x, int64[2] i) => (y) { y = Gather(x, i) }"},
    {"GatherND", "(float[8] x, int64[2, 1] at) => (y) { y = GatherND(x, at) }"},
    {"ScatterND", "(float[8] x, int64[2, 1] at, float[2] u) => (y) { y = ScatterND(x, at, u) }"},
    {"TopK", "(float[8] x) => (y, j) <int64[1] k = {2}> { y, j = TopK(x, k) }"},
    {"CumSum", "(float[8] x) => (y) <int64 axis = {0}> { y = CumSum(x, axis) }"},
    {"Slice", "(float[8] x) => (y) <int64[1] a = {1}, int64[1] b = {5}> { y = Slice(x, a, b) }"},
};

void run_one_node(benchmark::State& state, const char* graph) {
  const auto session = winnow::Session::from_bytes(
      std::string(R"(<ir_version: 10, opset_import: ["": 18]> g )") + graph, {.device = "cpu"});
  const std::map<std::string, Tensor> tensors = {
      {"x", Tensor::of<float>({8}, {3, 1, 4, 1, 5, 9, 2, 6})},
      {"u", Tensor::of<float>({2}, {2, 7})},
      {"v", Tensor::of<float>({2, 1}, {2, 7})},
      {"i", Tensor::of<std::int64_t>({2}, {3, 0})},
      {"at", Tensor::of<std::int64_t>({2, 1}, {3, 0})}};
  std::vector<winnow::NamedValue> inputs;
  for (const winnow::PortInfo& port : session.inputs())
    inputs.push_back({port.name, tensors.at(port.name)});
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(session.run(inputs));
}

}  // namespace

int main(int argc, char** argv) {
  // A server has threads, and without one libstdc++ counts references with no atomic instructions.
  std::thread([] {}).join();
  for (const auto& [op, graph] : kCases) benchmark::RegisterBenchmark(op, run_one_node, graph);
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
