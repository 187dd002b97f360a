#include "backend/tools/diff/detections.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace winnow::diff {
namespace {

constexpr int kBoxNumbers = 4;
constexpr int kFields = 3;

using Corners = std::array<double, kBoxNumbers>;

double intersection_over_union(const Corners& a, const Corners& b) {
  double common = 1, area_a = 1, area_b = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const auto [a_low, a_high] = std::minmax(a[axis], a[axis + 2]);
    const auto [b_low, b_high] = std::minmax(b[axis], b[axis + 2]);
    common *= std::max(0.0, std::min(a_high, b_high) - std::max(a_low, b_low));
    area_a *= a_high - a_low;
    area_b *= b_high - b_low;
  }
  return common / (area_a + area_b - common);
}

// Pairs as many as can be paired, by augmenting paths: being greedy could take another's only one.
class Pairing {
 public:
  using Fits = std::function<bool(std::size_t left, std::size_t right)>;

  Pairing(std::size_t rights, Fits fits) : partners_(rights), fits_(std::move(fits)) {}

  bool add(std::size_t left) {
    seen_.assign(partners_.size(), false);
    return augment(left);
  }

  bool is_paired(std::size_t right) const { return partners_[right].has_value(); }

 private:
  bool augment(std::size_t left) {
    for (const bool taken : {false, true}) {
      for (std::size_t right = 0; right < partners_.size(); ++right) {
        if (is_paired(right) != taken || seen_[right] || !fits_(left, right)) continue;
        seen_[right] = true;
        if (taken && !augment(*partners_[right])) continue;
        partners_[right] = left;
        return true;
      }
    }
    return false;
  }

  std::vector<std::optional<std::size_t>> partners_;
  std::vector<bool> seen_;
  Fits fits_;
};

}  // namespace

struct DetectionMatcher::Detection {
  Corners box;
  double score = 0;
  double label = 0;

  std::string text() const {
    return fmt::format("box [{:.6g}], score {:.6g}, class {}", fmt::join(box, ", "), score, label);
  }
};

DetectionMatcher::DetectionMatcher(const DiffOptions& options, std::span<const PortInfo> outputs)
    : options_(options) {
  if (options.detections.size() > kFields)
    throw invalid("detections have boxes, scores and classes, not {} parts",
                  options.detections.size());
  if (!(options.min_iou > 0 && options.min_iou <= 1))
    throw invalid("the least overlap, {}, is outside (0, 1]", options.min_iou);
  const auto position = [&](const std::string& name) -> std::size_t {
    return std::ranges::find(outputs, name, &PortInfo::name) - outputs.begin();
  };
  for (const std::string& text : options.detections) {
    Field field{text, position(text)};
    if (const std::size_t at = text.rfind('@');
        field.output == outputs.size() && at != std::string::npos) {
      int64_t column = -1;
      const char* last = text.data() + text.size();
      if (std::from_chars(text.data() + at + 1, last, column).ptr == last && column >= 0)
        field = {text.substr(0, at), position(text.substr(0, at)), column};
    }
    if (field.output == outputs.size())
      throw invalid("detections: the model has no output '{}'", field.name);
    fields_.push_back(std::move(field));
  }
}

bool DetectionMatcher::covers(std::size_t output) const {
  return std::ranges::find(fields_, output, &Field::output) != fields_.end();
}

// The boxes' last two axes are the detection and its numbers; any before those tell images apart.
std::vector<std::vector<DetectionMatcher::Detection>> DetectionMatcher::read(
    std::span<const Value> outputs) const {
  const Tensor& boxes = outputs[fields_[0].output].tensor();
  const int64_t first = fields_[0].column.value_or(0);
  if (boxes.rank() < 2 || boxes.extents().back() - kBoxNumbers < first)
    throw invalid("detections: '{}' is {}, which has no 4 numbers from column {} on",
                  fields_[0].name, describe(boxes), first);
  const int64_t width = boxes.extents().back(), count = boxes.size() / width;
  std::vector<Field> fields = fields_;
  if (fields.size() == 1 && !fields[0].column)
    for (int64_t column = kBoxNumbers; column < width && fields.size() < kFields; ++column)
      fields.push_back({fields[0].name, fields[0].output, column});

  std::vector<Detection> all(count);
  for (std::size_t part = 0; part < fields.size(); ++part) {
    const Tensor& tensor = outputs[fields[part].output].tensor();
    const int64_t stride = count > 0 ? tensor.size() / count : 0;
    const int64_t column = fields[part].column.value_or(0);
    if (tensor.type() == DType::kString || stride * count != tensor.size() ||
        (count > 0 && column >= stride))
      throw invalid("detections: '{}' is {}, which has no column {} for each of {} boxes",
                    fields[part].name, describe(tensor), column, count);
    const std::vector<double> numbers = reals_of(tensor);
    for (int64_t i = 0; i < count; ++i) {
      const double* from = &numbers[i * stride + column];
      if (part == 0) std::copy_n(from, kBoxNumbers, all[i].box.begin());
      if (part > 0) (part == 1 ? all[i].score : all[i].label) = *from;
    }
  }
  const int64_t each = boxes.extents()[boxes.rank() - 2];
  std::vector<std::vector<Detection>> images;
  for (int64_t i = 0; i < count; i += each) images.emplace_back(&all[i], &all[i] + each);
  return images;
}

Difference DetectionMatcher::match(std::span<const Value> actual,
                                   std::span<const Value> expected) const {
  std::vector<std::vector<Detection>> got = read(actual), wanted = read(expected);
  got.resize(std::max(got.size(), wanted.size()));
  wanted.resize(got.size());

  // Not by the whole output's scale, where scores share it with boxes.
  const auto tolerance_of = [&](const Field& field, bool scaled) {
    const Value& value = expected[field.output];
    return tolerance_for(field.name, scaled ? value : Value{}, precision_of(value), options_);
  };
  const Tolerance box_tolerance = tolerance_of(fields_[0], true);
  const Tolerance score_tolerance = tolerance_of(fields_[fields_.size() > 1 ? 1 : 0], false);
  const auto fits = [&](const Detection& a, const Detection& b) {
    if (!is_close(a.label, b.label, {}) || !is_close(a.score, b.score, score_tolerance))
      return false;
    // Boxes without area, such as padding, overlap nothing.
    const double overlap = intersection_over_union(a.box, b.box);
    return overlap > 0 ? overlap >= options_.min_iou
                       : std::ranges::equal(a.box, b.box, [&](double x, double y) {
                           return is_close(x, y, box_tolerance);
                         });
  };

  Difference result{.tolerance = score_tolerance};
  int64_t missing = 0, extra = 0;
  std::string example;
  for (std::size_t image = 0; image < got.size(); ++image) {
    Pairing pairing(got[image].size(), [&](std::size_t left, std::size_t right) {
      return fits(got[image][right], wanted[image][left]);
    });
    result.elements += std::ssize(wanted[image]);
    for (std::size_t i = 0; i < wanted[image].size(); ++i)
      if (!pairing.add(i) && missing++ + extra == 0)
        example = fmt::format("image {} lacks {}", image, wanted[image][i].text());
    for (std::size_t i = 0; i < got[image].size(); ++i)
      if (!pairing.is_paired(i) && missing + extra++ == 0)
        example = fmt::format("image {} also has {}", image, got[image][i].text());
  }
  for (const Field& field : fields_)
    if (!measure(actual[field.output], expected[field.output], std::nullopt).exact())
      result.unequal = result.elements;
  if (missing + extra > 0)
    result.problem = fmt::format("{} of {} detections have no match, and {} are extra: {}", missing,
                                 result.elements, extra, example);
  return result;
}

}  // namespace winnow::diff
