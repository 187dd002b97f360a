// Bare CUB, as a peer for driver/peers/cub.py. As in CUB, null scratch asks for its size. Each
// function gives its error as text, or null.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>

namespace {

const char* text_of(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace

extern "C" const char* cub_sum(void* scratch, std::size_t* scratch_bytes, const float* from,
                               float* to, std::int64_t count) {
  return text_of(
      cub::DeviceScan::InclusiveSum(scratch, *scratch_bytes, from, to, static_cast<int>(count)));
}

// A stable sort of each row, greatest first. CUB 3.0 has no top-k.
extern "C" const char* cub_sort_rows(void* scratch, std::size_t* scratch_bytes, const float* keys,
                                     float* sorted_keys, const int* positions,
                                     int* sorted_positions, const int* row_starts,
                                     std::int64_t rows, std::int64_t count) {
  if (rows == 1)
    return text_of(cub::DeviceRadixSort::SortPairsDescending(
        scratch, *scratch_bytes, keys, sorted_keys, positions, sorted_positions,
        static_cast<int>(count)));
  return text_of(cub::DeviceSegmentedRadixSort::SortPairsDescending(
      scratch, *scratch_bytes, keys, sorted_keys, positions, sorted_positions,
      static_cast<int>(count), static_cast<int>(rows), row_starts, row_starts + 1));
}
