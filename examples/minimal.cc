// Runs a detector's tail, and prints the boxes that it keeps.
#include <winnow/session.h>

#include <cstdio>

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("usage: example_minimal examples/tail.onnxtxt\n", stderr);
    return 2;
  }
  using winnow::Tensor;
  const winnow::Session session(argv[1]);
  const std::vector<winnow::Value> outputs = session.run(
      {{"boxes", Tensor::of<float>({1, 3, 4}, {0, 0, 10, 10, 0, 1, 10, 11, 20, 20, 30, 30})},
       {"scores", Tensor::of<float>({1, 1, 3}, {0.8f, 0.9f, 0.7f})}});

  const std::span<const float> kept = outputs[0].tensor().values<float>();
  for (std::size_t i = 0; i < kept.size(); i += 4)
    std::printf("%g %g %g %g\n", kept[i], kept[i + 1], kept[i + 2], kept[i + 3]);
  return 0;
} catch (const winnow::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
