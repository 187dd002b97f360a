// For each frame, on one stream: our kernel makes boxes, winnow suppresses the duplicates, and our
// kernel measures those that are kept. Neither the boxes nor their number visits the host.
#include <winnow/session.h>

#include <cstdio>
#include <deque>
#include <stdexcept>

namespace {

constexpr int kFrames = 8;
constexpr int kBoxes = 64;
constexpr int kRunsInFlight = 3;  // Each holds a context, so their number must be bounded.

struct Summary {
  int objects;
  float area;
};

// Stands for a backbone. Frame f shows f + 1 objects in a row, and sees each several times.
__global__ void detect(int frame, float4* boxes, float* scores) {
  const int i = static_cast<int>(threadIdx.x);
  const float left = 20.0f * static_cast<float>(i % (frame + 1));
  boxes[i] = make_float4(0, left, 10, left + 10 + static_cast<float>(i) / kBoxes);
  scores[i] = 1 - static_cast<float>(i) / kBoxes;
}

// The buffer has room for every box, and `extents` says how many are there.
__global__ void summarize(const float4* kept, const std::int64_t* extents, Summary* summary) {
  *summary = {static_cast<int>(extents[0]), 0};
  for (std::int64_t i = 0; i < extents[0]; ++i)
    summary->area += (kept[i].z - kept[i].x) * (kept[i].w - kept[i].y);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <typename T>
std::shared_ptr<T> device_array(int count) {
  T* data = nullptr;
  check(cudaMalloc(&data, count * sizeof(T)));
  return {data, cudaFree};
}

void process_frames(const winnow::Session& session, cudaStream_t stream, Summary* summaries) {
  // Stream order lets every frame use the same two buffers.
  const auto boxes = device_array<float4>(kBoxes);
  const auto scores = device_array<float>(kBoxes);
  const std::vector<winnow::Feed> feeds = {
      {"boxes", winnow::CudaTensor{winnow::DType::kFloat32, {1, kBoxes, 4}, boxes.get()}},
      {"scores", winnow::CudaTensor{winnow::DType::kFloat32, {1, 1, kBoxes}, scores.get()}}};

  std::deque<winnow::PendingRun> in_flight;
  for (int frame = 0; frame < kFrames; ++frame) {
    if (in_flight.size() == kRunsInFlight) {
      in_flight.front().wait();  // Throws what went wrong in that frame.
      in_flight.pop_front();
    }
    detect<<<1, kBoxes, 0, stream>>>(frame, boxes.get(), scores.get());
    check(cudaGetLastError());
    in_flight.push_back(session.enqueue(feeds, {.stream = stream, .strict = true}));
    const winnow::CudaOutput& kept = in_flight.back().outputs()[0];
    summarize<<<1, 1, 0, stream>>>(static_cast<const float4*>(kept.tensor.data),
                                   kept.actual_extents, summaries + frame);
    check(cudaGetLastError());
  }
  for (const winnow::PendingRun& run : in_flight) run.wait();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: example_pipeline examples/tail.onnxtxt");
  const winnow::Session session(argv[1], {.device = "cuda"});
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

  const auto on_device = device_array<Summary>(kFrames);
  process_frames(session, stream, on_device.get());
  Summary summaries[kFrames];
  check(cudaMemcpyAsync(summaries, on_device.get(), sizeof(summaries), cudaMemcpyDeviceToHost,
                        stream));
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));  // Only now: winnow frees a run's outputs on it.

  for (int frame = 0; frame < kFrames; ++frame)
    std::printf("frame %d: %d kept, area %.2f\n", frame, summaries[frame].objects,
                summaries[frame].area);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
