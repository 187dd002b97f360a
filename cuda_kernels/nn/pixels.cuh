// Kernels in which a thread computes a pack of channels at one position of an image, so that it
// works out the geometry once for all of them. With channels last, a pack is one 16-byte vector
// where the alignment allows, and neighbouring threads take neighbouring packs. With channels
// first, they take neighbouring positions. Either way a warp's accesses are coalesced.
#pragma once

#include "cuda_kernels/nn/pixels.h"
#include "cuda_kernels/primitives/divisor.h"

namespace winnow {

inline constexpr int kPixelThreads = 256;

// How the results are dealt to threads: [images, middle, inner].
struct PixelGrid {
  Dim images;
  Divisor<uint32_t> middle;
  Divisor<uint32_t> inner;
  int32_t channels;
  int32_t channels_last;
};

// Depth, height and width. An image with fewer axes has the last of them.
struct Coordinates {
  int32_t at[kMaxSpatialAxes];

  static Coordinates of_extents(const Extents& spatial) {
    Coordinates extents{{1, 1, 1}};
    std::copy_backward(spatial.begin(), spatial.end(), extents.at + kMaxSpatialAxes);
    return extents;
  }

  __device__ int volume() const { return at[0] * at[1] * at[2]; }
};

// Turns a row-major position into coordinates.
struct PositionSplitter {
  Divisor<uint32_t> height;
  Divisor<uint32_t> width;

  explicit PositionSplitter(const Extents& spatial)
      : height(Coordinates::of_extents(spatial).at[1]),
        width(Coordinates::of_extents(spatial).at[2]) {}

  __device__ Coordinates operator()(uint32_t position) const {
    const uint32_t row = width.quotient(position), slice = height.quotient(row);
    return {{int(slice), int(row - slice * height.divisor), int(position - row * width.divisor)}};
  }
};

// A WindowAxis in 32 bits.
struct NarrowAxis {
  int32_t length = 1;
  int32_t kernel = 1;
  int32_t stride = 1;
  int32_t dilation = 1;
  int32_t pad_begin = 0;
  int32_t pad_end = 0;

  __device__ int start(int place) const { return place * stride - pad_begin; }
};

struct NarrowWindow {
  NarrowAxis axes[kMaxSpatialAxes];

  explicit NarrowWindow(const Window& window) {
    NarrowAxis* to = axes + kMaxSpatialAxes - window.size();
    for (const WindowAxis& axis : window)
      *to++ = {int(axis.length),   int(axis.kernel),    int(axis.stride),
               int(axis.dilation), int(axis.pad_begin), int(axis.pad_end)};
  }

  __device__ Coordinates lengths() const {
    return {{axes[0].length, axes[1].length, axes[2].length}};
  }
};

template <typename T, int kSize>
struct ChannelValues {
  T at[kSize];
};

// A thread's channels in one image. `T` is const for an input.
template <typename T, int kSize, bool kIsVector>
struct ChannelPlanes {
  using Values = ChannelValues<std::remove_const_t<T>, kSize>;

  T* first;
  int channel_stride;
  int position_stride;
  int count;  // Channels past these read as zero, and are not written.

  __device__ Values load(int position) const {
    const T* from = first + int64_t{position} * position_stride;
    if constexpr (kIsVector) {
      return bits_as<Values>(*reinterpret_cast<const uint4*>(from));
    } else {
      Values values{};
#pragma unroll
      for (int i = 0; i < kSize; ++i, from += channel_stride)
        if (i < count) values.at[i] = *from;
      return values;
    }
  }

  // Stores `value(i)` in channel i.
  template <typename Value>
  __device__ void store(int position, const Value& value) const {
    T* to = first + int64_t{position} * position_stride;
    Values values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) values.at[i] = T(value(i));
    if constexpr (kIsVector) {
      *reinterpret_cast<uint4*>(to) = bits_as<uint4>(values);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i, to += channel_stride)
        if (i < count) *to = values.at[i];
    }
  }
};

// A thread's share of the results.
template <typename T, bool kIsVector>
struct PixelPack {
  static constexpr int kSize = kIsVector ? kVectorBytes / sizeof(T) : kSpreadChannels;

  int image;
  int channel;  // The first.
  int position;
  int channels;
  int positions;
  bool channels_last;
  bool exists;  // False past the actual end of the batch.

  __device__ PixelPack(const Run& run, const PixelGrid& grid)
      : channels(grid.channels), channels_last(kIsVector || grid.channels_last != 0) {
    const uint32_t thread = blockIdx.x * kPixelThreads + threadIdx.x;
    const uint32_t line = grid.inner.quotient(thread), inner = thread - line * grid.inner.divisor;
    image = grid.middle.quotient(line);
    const uint32_t middle = line - image * grid.middle.divisor;
    channel = (channels_last ? inner : middle) * kSize;
    position = channels_last ? middle : inner;
    positions = channels_last ? grid.middle.divisor : grid.inner.divisor;
    exists = image < run.size(grid.images);
  }

  // These channels in image `index` of a batch whose images have `pixels` positions.
  template <typename Element>
  __device__ ChannelPlanes<Element, kSize, kIsVector> in(Element* batch, int pixels,
                                                         int64_t index) const {
    const int64_t offset = channels_last ? channel : int64_t{channel} * pixels;
    return {batch + index * channels * pixels + offset, channels_last ? 1 : pixels,
            channels_last ? channels : 1, channels - channel};
  }

  // Stores `value(i)` as the result in channel i.
  template <typename Element, typename Value>
  __device__ void store(Element* y, const Value& value) const {
    in(y, positions, image).store(position, value);
  }
};

// Calls `visit(k, values)`, in order, for each k below `kCount` whose `position(k)` is not
// negative. It starts every load before it uses any.
template <int kCount, typename Planes, typename Position, typename Visit>
__device__ void visit_pixels(const Planes& planes, const Position& position, const Visit& visit) {
  typename Planes::Values values[kCount];
#pragma unroll
  for (int k = 0; k < kCount; ++k)
    if (position(k) >= 0) values[k] = planes.load(position(k));
#pragma unroll
  for (int k = 0; k < kCount; ++k)
    if (position(k) >= 0) visit(k, values[k]);
}

// Whether each pack of both tensors is an aligned vector.
template <typename T>
bool has_vector_packs(const Images& images, DeviceRef x, DeviceRef y) {
  return images.channels_last && images.channels * sizeof(T) % kVectorBytes == 0 &&
         x.alignment() == kVectorBytes && y.alignment() == kVectorBytes;
}

// Launches `kernel(run, grid, arguments...)` for results `y`, of which `batch` images exist.
template <typename T, bool kIsVector, typename Kernel, typename... Arguments>
void launch_pixels(const char* name, Kernel kernel, const Images& y, const Dim& batch,
                   Recorder& recorder, const Arguments&... arguments) {
  const int64_t packs = ceil_div(y.channels, PixelPack<T, kIsVector>::kSize);
  const PixelGrid grid{batch, Divisor<uint32_t>(y.channels_last ? y.positions : packs),
                       Divisor<uint32_t>(y.channels_last ? packs : y.positions),
                       static_cast<int32_t>(y.channels), y.channels_last};
  const int64_t threads = batch.capacity() * packs * y.positions;
  recorder.launch(name, kernel, {ceil_div(threads, kPixelThreads), kPixelThreads}, recorder.run(),
                  grid, arguments...);
}

// Calls `launch.operator()<T, kIsVector>()` with the listed `T` that holds `type`.
template <typename... Ts, typename Launcher>
void dispatch_packs(Types<Ts...> types, DType type, const Images& images, DeviceRef x, DeviceRef y,
                    const Launcher& launch) {
  dispatch(types, type, [&]<typename T>() {
    if (has_vector_packs<T>(images, x, y)) {
      launch.template operator()<T, true>();
    } else {
      launch.template operator()<T, false>();
    }
  });
}

}  // namespace winnow
