#include "cpu_kernels/reference/window.h"

#include "core/plans/window_taps.h"

namespace winnow {
namespace {

void add_taps(std::span<const WindowAxis> axes, const int64_t* starts, Tap outer,
              std::vector<Tap>& taps) {
  if (axes.empty()) return taps.push_back(outer);
  const WindowAxis& axis = axes.front();
  const int64_t end = elements_before(axis, *starts, axis.length);
  for (int64_t k = elements_before(axis, *starts, int64_t{0}); k < end; ++k) {
    const Tap tap{outer.kernel * axis.kernel + k,
                  outer.position * axis.length + *starts + k * axis.dilation};
    add_taps(axes.subspan(1), starts + 1, tap, taps);
  }
}

}  // namespace

void for_each_place(const Window& window, int64_t begin, int64_t end,
                    FunctionRef<void(int64_t, std::span<const Tap>)> visit) {
  std::vector<Tap> taps;
  Extents starts(window.size());
  for (int64_t place = begin; place < end; ++place) {
    int64_t rest = place;
    for (std::size_t i = window.size(); i-- > 0; rest /= window[i].places)
      starts[i] = rest % window[i].places * window[i].stride - window[i].pad_begin;
    taps.clear();
    add_taps(window, starts.data(), {0, 0}, taps);
    visit(place, taps);
  }
}

double padded_tap_count(const Window& window, int64_t place) {
  double count = 1;
  for (auto axis = window.rbegin(); axis != window.rend(); place /= axis->places, ++axis) {
    const int64_t start = place % axis->places * axis->stride - axis->pad_begin;
    count *= static_cast<double>(elements_before(*axis, start, axis->length + axis->pad_end));
  }
  return count;
}

}  // namespace winnow
