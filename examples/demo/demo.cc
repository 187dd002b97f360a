// Builds a YOLO detector's tail, shows where its nodes run, runs it on a made-up scene, and draws
// the detections.
//
//   winnow_demo [PICTURE.svg]
#include <fmt/os.h>
#include <fmt/ranges.h>
#include <winnow/recipes.h>
#include <winnow/session.h>

#include <map>

#include "picture.h"
#include "scene.h"

namespace {

std::string detector_tail() {
  winnow::GraphBuilder graph(18);
  const winnow::Expr head =
      graph.input("head", winnow::DType::kFloat32, {1, scene::kChannels, scene::kCandidates});
  for (const auto& [name, result] : add_recipe(graph, "yolo", {head}, {{"max_detections", 20}}))
    graph.output(name, result);
  return graph.build().bytes();
}

void print_placement(const winnow::Plan& plan) {
  constexpr const char* kPlaces[] = {"CPU", "GPU", "host"};
  std::map<winnow::Place, std::map<std::string, int>> ops;
  for (const winnow::PlannedNode& node : plan.nodes) ++ops[node.place][node.op];
  for (const auto& [place, counts] : ops) {
    std::vector<std::string> words;
    for (const auto& [op, count] : counts)
      words.push_back(count == 1 ? op : fmt::format("{} x{}", op, count));
    fmt::print("  {:5}{}\n", kPlaces[static_cast<int>(place)], fmt::join(words, ", "));
  }
  for (const winnow::PlannedSegment& segment : plan.segments) {
    std::vector<std::string> kernels;
    for (const winnow::PlannedLaunch& launch : segment.launches) kernels.push_back(launch.kernel);
    fmt::print("  {} launches, then one wait: {}\n", kernels.size(), fmt::join(kernels, ", "));
  }
}

std::vector<scene::Detection> detections_in(const std::vector<winnow::Value>& outputs) {
  const int count = outputs[0].tensor().values<std::int32_t>()[0];
  const auto boxes = outputs[1].tensor().values<float>();
  const auto scores = outputs[2].tensor().values<float>();
  const auto classes = outputs[3].tensor().values<std::int32_t>();
  std::vector<scene::Detection> detections;
  for (int i = 0; i < count; ++i) {
    const auto box = boxes.subspan(4 * static_cast<std::size_t>(i));
    detections.push_back({classes[i], scores[i], {box[0], box[1], box[2], box[3]}});
  }
  return detections;
}

void print_detections(const std::vector<scene::Detection>& detections) {
  fmt::print("\n{} detections among {} candidates:\n", detections.size(), scene::kCandidates);
  for (const auto& [label, score, corners] : detections)
    fmt::print("  {:8} {:.2f}  [{:.0f}]\n", scene::kClassNames.at(label), score,
               fmt::join(corners, ", "));
}

}  // namespace

int main(int argc, char** argv) try {
  const bool has_gpu = winnow::gpu_count() > 0;
  const auto session =
      winnow::Session::from_bytes(detector_tail(), {.device = has_gpu ? "cuda" : "cpu"});
  const std::vector<winnow::NamedValue> inputs = {{"head", scene::detector_head()}};

  fmt::print("Running a YOLO tail on {}.\n\nPlacement:\n",
             has_gpu ? session.device_name() : "the CPU, since no GPU was found");
  print_placement(session.plan(inputs));
  if (const winnow::Plan on_gpu = session.plan(inputs, "cuda");
      !has_gpu && !on_gpu.segments.empty()) {
    fmt::print("\nWith a GPU it would be:\n");
    print_placement(on_gpu);
  }
  const std::vector<scene::Detection> detections = detections_in(session.run(inputs));
  print_detections(detections);

  const char* const picture = argc > 1 ? argv[1] : "winnow_demo.svg";
  fmt::ostream file = fmt::output_file(picture);
  file.print("{}", scene::draw(inputs[0].value.tensor().values<float>(), detections));
  file.close();
  fmt::print("\nThey are drawn in {}.\n", picture);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "winnow_demo: {}\n", error.what());
  return 1;
}
