#include "cpu_kernels/reference/signal.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "core/elements.h"
#include "core/errors.h"
#include "cpu_kernels/reference/cast.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

using Complex = std::complex<double>;

// std::complex's own product checks for infinities in a library call.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// exp(-2 pi i k / n)
Complex root_of_unity(int64_t k, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

// The forward transform of one length. Any length but a power of two is done as Bluestein's
// convolution with a chirp, at a power of two.
class Transform {
 public:
  Transform(int64_t length, CpuContext& context)
      : length_(length),
        padded_(padded_length(length)),
        roots_(context, padded_ / 2),
        chirp_(context, padded_ == length ? 0 : length),
        filter_(context, padded_ == length ? 0 : padded_) {
    for (int64_t k = 0; k < padded_ / 2; ++k) roots_[k] = root_of_unity(k, padded_);
    if (padded_ != length_) make_chirp();
  }

  int64_t work_size() const { return padded_; }

  // `work` has work_size() elements: the signal, then zeros.
  void apply(std::span<Complex> work) {
    if (padded_ == length_) return radix_two(work);
    for (int64_t k = 0; k < length_; ++k) work[k] = times(work[k], chirp_[k]);
    radix_two(work);
    for (int64_t k = 0; k < padded_; ++k) work[k] = std::conj(times(work[k], filter_[k]));
    radix_two(work);
    for (int64_t k = 0; k < length_; ++k) work[k] = times(std::conj(work[k]), chirp_[k]);
  }

 private:
  static int64_t padded_length(int64_t length) {
    if (std::has_single_bit<uint64_t>(length)) return length;
    return static_cast<int64_t>(std::bit_floor<uint64_t>(checked_mul(length, 4)));
  }

  void make_chirp() {
    std::ranges::fill(filter_.span(), Complex{});
    // k squared is kept modulo the period, since a large angle would lose precision.
    for (int64_t k = 0, square = 0; k < length_;
         square = (square + 2 * k + 1) % (2 * length_), ++k) {
      chirp_[k] = root_of_unity(square, 2 * length_);
      filter_[k] = std::conj(chirp_[k]) / static_cast<double>(padded_);
      filter_[(padded_ - k) % padded_] = filter_[k];
    }
    radix_two(filter_.span());
  }

  void radix_two(std::span<Complex> x) {
    for (int64_t at = 1, mirrored = 0; at < padded_; ++at) {
      int64_t bit = padded_ / 2;
      for (; (mirrored & bit) != 0; bit /= 2) mirrored ^= bit;
      mirrored |= bit;
      if (at < mirrored) std::swap(x[at], x[mirrored]);
    }
    for (int64_t half = 1, stride = padded_ / 2; half < padded_; half *= 2, stride /= 2) {
      for (int64_t first = 0; first < padded_; first += 2 * half) {
        for (int64_t k = 0; k < half; ++k) {
          const Complex turned = times(x[first + half + k], roots_[k * stride]);
          x[first + half + k] = x[first + k] - turned;
          x[first + k] += turned;
        }
      }
    }
  }

  int64_t length_;
  int64_t padded_;
  Scratch<Complex> roots_;
  Scratch<Complex> chirp_;
  Scratch<Complex> filter_;  // The conjugate chirp's spectrum, scaled for the inverse transform.
};

// A view of a tensor whose last axis holds real and, if it has two, imaginary parts.
std::span<double> parts_of(Complex& value, const Tensor& tensor) {
  return {reinterpret_cast<double*>(&value), static_cast<std::size_t>(tensor.extents().back())};
}

// `first` counts numbers, real or complex. The inverse transform is the forward one between two
// conjugations.
void load_frame(const FourierPlan& plan, const Tensor& x, int64_t first,
                std::span<const double> weights, std::span<Complex> work) {
  std::ranges::fill(work, Complex{});
  const int64_t used = plan.half_spectrum ? plan.length / 2 + 1 : plan.length;
  for (int64_t k = 0; k < std::min(used, plan.samples); ++k) {
    Complex value;
    read_reals(x, (first + k * plan.inner) * x.extents().back(), parts_of(value, x));
    if (!weights.empty()) value *= weights[k];
    if (plan.half_spectrum && k > 0) work[plan.length - k] = value;
    work[k] = plan.inverse ? std::conj(value) : value;
  }
}

void store_frame(const FourierPlan& plan, std::span<const Complex> work, Tensor& y, int64_t first) {
  for (int64_t k = 0; k < plan.bins; ++k) {
    Complex value = plan.inverse ? std::conj(work[k]) / static_cast<double>(plan.length) : work[k];
    write_reals(parts_of(value, y), y, (first + k * plan.inner) * y.extents().back());
  }
}

constexpr double kMelScale = 2595;
constexpr double kMelCornerHertz = 700;

double to_mel(double hertz) { return kMelScale * std::log10(1 + hertz / kMelCornerHertz); }
double to_hertz(double mel) { return kMelCornerHertz * (std::pow(10, mel / kMelScale) - 1); }

// The bin of the spectrum at which triangle `k` starts, k - 1 peaks and k - 2 ends.
double mel_corner(const MelPlan& plan, int64_t k) {
  const double low = to_mel(plan.lowest_hertz), high = to_mel(plan.highest_hertz);
  const double hertz = to_hertz(low + (high - low) / (plan.mel_bins + 2.0) * k);
  return std::floor((plan.dft_length + 1.0) * hertz / plan.sample_rate);
}

}  // namespace

void fourier_reference(const FourierPlan& plan, const Tensor& x, const Tensor* window, Tensor& y,
                       CpuContext& context) {
  if (y.size() == 0) return;
  Transform transform(plan.length, context);
  Scratch<double> weights(context, window != nullptr ? plan.length : 0);
  if (window != nullptr) read_reals(*window, 0, weights.span());

  const int64_t grain = grain_for(transform.work_size() * int64_t{sizeof(Complex)});
  const auto transform_lines = [&](int64_t line, int64_t end) {
    Scratch<Complex> work(context, transform.work_size());
    for (; line < end; ++line) {
      const int64_t column = line % plan.inner, frame = line / plan.inner;
      const int64_t sample =
          frame / plan.frames * plan.samples + frame % plan.frames * plan.frame_step;
      load_frame(plan, x, sample * plan.inner + column, weights.span(), work.span());
      transform.apply(work.span());
      store_frame(plan, work.span(), y, frame * plan.bins * plan.inner + column);
    }
  };
  context.threads().parallel_for(plan.outer * plan.frames * plan.inner, grain, transform_lines);
}

void mel_weights_reference(const MelPlan& plan, Tensor& y) {
  fill_zero(y);
  const auto last_bin = static_cast<double>(plan.spectrum_bins() - 1);
  for (int64_t mel = 0; mel < plan.mel_bins; ++mel) {
    const double left = mel_corner(plan, mel), peak = mel_corner(plan, mel + 1);
    const double right = mel_corner(plan, mel + 2);
    for (double bin = std::max(left, 0.0); bin <= std::min(right, last_bin); ++bin) {
      const double weight = bin == peak  ? 1
                            : bin < peak ? (bin - left) / (peak - left)
                                         : (right - bin) / (right - peak);
      write_reals({&weight, 1}, y, static_cast<int64_t>(bin) * plan.mel_bins + mel);
    }
  }
}

}  // namespace winnow
