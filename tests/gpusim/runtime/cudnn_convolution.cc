// A convolution, computed on the host.
#include "tests/gpusim/runtime/cudnn.h"

namespace gpusim::cudnn {
namespace {

using Floats = std::vector<float>;

// Where a weight of the window, at one of its places, meets the image.
struct Tap {
  int64_t kernel, position;
};

bool advance(Ints& index, const Ints& extents) {
  for (std::size_t axis = index.size(); axis-- > 0; index[axis] = 0) {
    if (++index[axis] < extents[axis + 2]) return true;
  }
  return false;
}

class Computation {
 public:
  explicit Computation(const Convolution& call)
      : call_(call),
        from_(call.backward ? call.places : call.image),
        to_(call.backward ? call.image : call.places) {}

  void run() {
    if ((call_.input | call_.weights | call_.output) % width_ != 0) {
      fault(call_.name + ": misaligned tensor");
    }
    const std::byte* input = read(call_.input, from_, /*needs_written=*/false);
    arrange_weights(load(read(call_.weights, call_.filter, true), call_.filter.size()));
    if (call_.workspace_bytes > 0 && was_accessed(call_.workspace, call_.workspace_bytes)) {
      fault(call_.name + ": the workspace overlaps the input or the filter");
    }
    spoil_workspace(call_.name, call_.workspace, call_.workspace_bytes);
    const uint64_t output_bytes = to_.size() * width_;
    if (was_accessed(call_.output, output_bytes)) {
      fault(call_.name + ": the output overlaps the input, the filter or the workspace");
    }
    if (call_.beta != 0) read(call_.output, to_, true);
    std::byte* output = memory().access(call_.name, call_.output, output_bytes, Access::kWrite);

    const int64_t input_step = from_.strides[0] * width_, output_step = to_.strides[0] * width_;
    for (int64_t image = 0; image < from_.extents[0]; ++image) {
      // A batch may be padded with unwritten images, whose results count as unwritten in turn.
      if (const auto [flags, range] = written(call_.input + image * input_step, input_step);
          options().checks && flags.find(range, false) < range.end) {
        const auto [result_flags, result] =
            written(call_.output + image * output_step, output_step);
        result_flags.assign(result, false);
      }
      store(convolve(load(input + image * input_step, from_.strides[0])),
            output + image * output_step);
    }
    count({.launches = 1,
           .global_read_bytes = static_cast<uint64_t>(from_.size() + call_.filter.size()) * width_,
           .global_write_bytes = output_bytes},
          call_.name);
  }

 private:
  const std::byte* read(uint64_t address, const Array& array, bool needs_written) const {
    return memory().access(call_.name, address, array.size() * width_, Access::kRead,
                           needs_written);
  }

  static std::pair<ByteSet&, Range> written(uint64_t address, uint64_t bytes) {
    Allocation& allocation = *memory().find(address);
    const uint64_t offset = address - allocation.address;
    return {allocation.written, {offset, offset + bytes}};
  }

  Floats load(const std::byte* data, int64_t count) const {
    const cudnnMathType_t math = type_ == CUDA_R_32F ? call_.sliding.math : CUDNN_FMA_MATH;
    Floats values(count);
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<float>(read_number(data + i * width_, type_));
      values[i] = math == CUDNN_FMA_MATH ? value
                  : math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION
                      ? static_cast<float>(Half::widen(Half::narrow(value)))
                      : cut_to_tf32(value);
    }
    return values;
  }

  void store(const Floats& sums, std::byte* to) const {
    for (const float sum : sums) {
      const float old = call_.beta != 0 ? call_.beta * float(read_number(to, type_)) : 0;
      write_number(to, type_, std::fma(call_.alpha, sum, old));
      to += width_;
    }
  }

  // As [kernel element, input channel, output channel of that one's group].
  void arrange_weights(const Floats& filter) {
    const int64_t depth = call_.filter.extents[1], filters = call_.filter.extents[0];
    const int64_t kernel_size = call_.filter.strides[0] / depth;
    const int64_t group_filters = filters / call_.sliding.groups;
    weights_.resize(filter.size());
    const float* next = filter.data();
    for (int64_t f = 0; f < filters; ++f) {
      for (int64_t k = 0; k < kernel_size; ++k) {
        const int64_t element = call_.sliding.mode == CUDNN_CONVOLUTION ? kernel_size - 1 - k : k;
        for (int64_t c = 0; c < depth; ++c) {
          const int64_t input = call_.backward ? f : f / group_filters * depth + c;
          const int64_t output = call_.backward ? c : f % group_filters;
          weights_[(element * inputs_ + input) * group_outputs_ + output] = *next++;
        }
      }
    }
  }

  void find_taps(const Ints& place, std::vector<Tap>& taps) const {
    const Sliding& sliding = call_.sliding;
    taps.clear();
    Ints element(place.size());
    int64_t kernel = 0;
    do {
      int64_t position = 0;
      bool inside = true;
      for (std::size_t axis = 0; axis < place.size(); ++axis) {
        const int64_t length = call_.image.extents[axis + 2];
        const int64_t at = place[axis] * sliding.strides[axis] +
                           element[axis] * sliding.dilations[axis] - sliding.padding[axis];
        inside &= at >= 0 && at < length;
        position = position * length + at;
      }
      if (inside) taps.push_back({kernel, position});
      ++kernel;
    } while (advance(element, call_.filter.extents));
  }

  // cuDNN picks other kernels for misaligned tensors, so those are summed in another order. A
  // nondeterministic algorithm changes its order from call to call.
  bool reverses_sums() const {
    static bool reversed_last = false;
    if (!call_.is_deterministic) return reversed_last = !reversed_last;
    return (call_.input | call_.weights | call_.output) % 16 != 0;
  }

  Floats convolve(const Floats& input) const {
    Floats sums(to_.strides[0]);
    std::vector<Tap> taps;
    Ints place(call_.sliding.padding.size());
    int64_t number = 0;
    do {
      find_taps(place, taps);
      for (const Tap& tap : taps) {
        accumulate(&input[(call_.backward ? number : tap.position) * inputs_],
                   &weights_[tap.kernel * inputs_ * group_outputs_],
                   &sums[(call_.backward ? tap.position : number) * to_.extents[1]]);
      }
      ++number;
    } while (advance(place, call_.places.extents));
    return sums;
  }

  // By fused multiply-adds, so that, as on hardware, no plain loop gives the same bits.
  void accumulate(const float* pixel, const float* weights, float* __restrict__ sums) const {
    const int64_t group_inputs = inputs_ / call_.sliding.groups, outputs = group_outputs_;
    for (int64_t first = 0; first < inputs_; first += group_inputs, sums += outputs) {
      for (int64_t done = 0; done < group_inputs; ++done) {
        const int64_t input = first + (reverses_ ? group_inputs - 1 - done : done);
        const float* row = weights + input * outputs;
        for (int64_t i = 0; i < outputs; ++i) sums[i] = std::fma(row[i], pixel[input], sums[i]);
      }
    }
  }

  const Convolution& call_;
  const Array &from_, &to_;
  const cudaDataType type_ = from_.type == CUDNN_DATA_FLOAT  ? CUDA_R_32F
                             : from_.type == CUDNN_DATA_HALF ? CUDA_R_16F
                                                             : CUDA_R_16BF;
  const int64_t width_ = bytes_of(type_);
  const int64_t inputs_ = from_.extents[1];
  const int64_t group_outputs_ = to_.extents[1] / call_.sliding.groups;
  const bool reverses_ = reverses_sums();
  Floats weights_;
};

}  // namespace

void Convolution::run() const { Computation(*this).run(); }

}  // namespace gpusim::cudnn
