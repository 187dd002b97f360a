// The ai.onnx.ml ops that scale, fill and rearrange numeric features.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "backend/ops/ml.h"
#include "core/dispatch.h"
#include "core/elements.h"
#include "core/fault.h"

namespace winnow {
namespace {

using FeatureTypes = Types<float, double, int64_t, int32_t>;

int64_t last_extent(const Tensor& x) { return x.rank() == 0 ? 1 : x.extents().back(); }

// An attribute with one entry for each feature, or one for all.
template <typename T>
class PerFeature {
 public:
  PerFeature(std::string_view attribute, std::vector<T> values, const Tensor& x)
      : values_(std::move(values)) {
    if (values_.size() != 1) expect_entries(attribute, values_.size(), last_extent(x));
  }

  T at_element(int64_t position) const { return values_[position % values_.size()]; }

 private:
  std::vector<T> values_;
};

void scaler(CpuCall& call) {
  const Tensor& x = call.input(0);
  const auto read = [&](std::string_view name, float absent) {
    const std::vector<float>& values = call.node().reals(name);
    return PerFeature(name, values.empty() ? std::vector{absent} : values, x);
  };
  const PerFeature<float> offset = read("offset", 0);
  const PerFeature<float> scale = read("scale", 1);
  const auto y = call.output(0, DType::kFloat32, x.extents()).mutable_values<float>();
  dispatch(FeatureTypes{}, x.type(), [&]<typename T>() {
    const auto values = x.values<T>();
    for (int64_t i = 0; i < x.size(); ++i)
      y[i] = static_cast<float>((values[i] - offset.at_element(i)) * scale.at_element(i));
  });
}

void binarizer(CpuCall& call) {
  const Tensor& x = call.input(0);
  const double threshold = call.node().real("threshold");
  Tensor y = call.output(0, x.type(), x.extents());
  dispatch(FeatureTypes{}, x.type(), [&]<typename T>() {
    std::transform(x.values<T>().begin(), x.values<T>().end(), y.mutable_values<T>().begin(),
                   [&](T value) { return T(value > threshold ? 1 : 0); });
  });
}

template <typename T, typename Attribute>
void impute(const Tensor& x, Attribute missing, const PerFeature<Attribute>& imputed, Tensor& y) {
  const auto from = x.values<T>();
  const auto to = y.mutable_values<T>();
  for (int64_t i = 0; i < x.size(); ++i) {
    const bool is_missing = from[i] == missing || (std::isnan(from[i]) && std::isnan(missing));
    to[i] = is_missing ? static_cast<T>(imputed.at_element(i)) : from[i];
  }
}

void imputer(CpuCall& call) {
  const Node& node = call.node();
  const Tensor& x = call.input(0);
  Tensor y = call.output(0, x.type(), x.extents());
  dispatch(FeatureTypes{}, x.type(), [&]<typename T>() {
    if constexpr (std::is_integral_v<T>) {
      constexpr std::string_view kName = "imputed_value_int64s";
      impute<T>(x, node.integer("replaced_value_int64"), PerFeature(kName, node.integers(kName), x),
                y);
    } else {
      constexpr std::string_view kName = "imputed_value_floats";
      impute<T>(x, node.real("replaced_value_float"), PerFeature(kName, node.reals(kName), x), y);
    }
  });
}

enum class Norm : uint8_t { kMax, kL1, kL2 };

double norm_of(Norm norm, std::span<const double> row) {
  if (norm == Norm::kMax) return *std::max_element(row.begin(), row.end());
  double sum = 0;
  for (const double value : row) sum += norm == Norm::kL1 ? std::abs(value) : value * value;
  return norm == Norm::kL1 ? sum : std::sqrt(sum);
}

void normalizer(CpuCall& call) {
  const auto norm =
      static_cast<Norm>(choice_of("norm", call.node().text("norm"), {"MAX", "L1", "L2"}));
  const Tensor& x = call.input(0);
  const int64_t features = sample_shape(x).features;
  const auto y = call.output(0, DType::kFloat32, x.extents()).mutable_values<float>();
  for (int64_t first = 0; first < x.size(); first += features) {
    const std::vector<double> row = to_doubles(x.view({features}, first));
    const double divisor = norm_of(norm, row);
    for (int64_t i = 0; i < features; ++i)
      y[first + i] = static_cast<float>(divisor == 0 ? row[i] : row[i] / divisor);
  }
}

void array_feature_extractor(CpuCall& call) {
  const Tensor& x = call.input(0);
  if (x.rank() == 0) throw invalid("the input has no axis to select from");
  const int64_t features = last_extent(x);
  const std::vector<int64_t> indices = call.integers(1);
  const int64_t count = std::ssize(indices);
  for (int64_t i = 0; i < count; ++i)
    if (!in_range(indices[i], features))
      throw_fault({FaultKind::kIndexOutOfRange, i, indices[i], features});
  Extents extents = x.rank() == 1 ? Extents{1, 0} : x.extents();
  extents.back() = count;
  Tensor y = call.output(0, x.type(), extents);
  for (int64_t at = 0; at < y.size(); ++at)
    copy_elements(x, at / count * features + indices[at % count], y, at, 1);
}

// Each input is cut, or padded with zeros, to its entry of inputdimensions.
void feature_vectorizer(CpuCall& call) {
  const auto samples_of = [](const Tensor& x) { return x.rank() < 2 ? 1 : x.extents().front(); };
  const std::vector<int64_t>& widths = call.node().integers("inputdimensions");
  expect_entries("inputdimensions", widths.size(), call.input_count());
  const int64_t samples = samples_of(call.input(0));
  int64_t pitch = 0;
  for (int i = 0; i < call.input_count(); ++i) {
    if (widths[i] < 0) throw invalid("inputdimensions has the negative entry {}", widths[i]);
    if (samples_of(call.input(i)) != samples)
      throw invalid("input {} has {} samples, not {}", i, samples_of(call.input(i)), samples);
    pitch = checked_add(pitch, widths[i]);
  }
  Tensor y = call.output(0, DType::kFloat32, {samples, pitch});
  if (y.size() == 0) return;
  fill_zero(y);
  float* column = y.mutable_values<float>().data();
  for (int i = 0; i < call.input_count(); column += widths[i++]) {
    const std::vector<double> values = to_doubles(call.input(i));
    const int64_t features = std::ssize(values) / samples;
    for (int64_t sample = 0; sample < samples; ++sample)
      std::copy_n(values.begin() + sample * features, std::min(features, widths[i]),
                  column + sample * pitch);
  }
}

}  // namespace

int choice_of(std::string_view attribute, std::string_view name,
              std::initializer_list<std::string_view> choices) {
  const auto* const choice = std::find(choices.begin(), choices.end(), name);
  if (choice == choices.end())
    throw invalid("{} '{}' is none of {}", attribute, name, fmt::join(std::span(choices), ", "));
  return static_cast<int>(choice - choices.begin());
}

void expect_entries(std::string_view attribute, std::size_t entries, int64_t expected) {
  if (static_cast<int64_t>(entries) != expected)
    throw invalid("{} has {} entries, but needs {}", attribute, entries, expected);
}

SampleShape sample_shape(const Tensor& x) {
  if (x.rank() != 1 && x.rank() != 2)
    throw invalid("the input must have rank 1 or 2, but has shape {}", to_string(x.extents()));
  return {x.rank() == 1 ? 1 : x.extents().front(), x.extents().back()};
}

void register_ml_features(OpTable& table) {
  table.add(ml_op("Scaler", scaler, rows::samples));
  table.add(ml_op("Binarizer", binarizer, rows::elementwise));
  table.add(ml_op("Imputer", imputer, rows::samples));
  table.add(ml_op("Normalizer", normalizer, rows::samples));
  OpDef extractor = ml_op("ArrayFeatureExtractor", array_feature_extractor, rows::array_features);
  extractor.indices = {1, [](const Node&, std::span<const Extents> inputs) {
                         return inputs[0].empty() ? Extents{} : Extents{inputs[0].back()};
                       }};
  table.add(extractor);
  table.add(ml_op("FeatureVectorizer", feature_vectorizer, rows::samples));
}

}  // namespace winnow
