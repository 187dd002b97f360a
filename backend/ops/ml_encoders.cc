// The ai.onnx.ml ops that look up categories, and those that make or read maps.
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "backend/ops/ml.h"
#include "core/dispatch.h"
#include "core/elements.h"
#include "core/fault.h"
#include "cpu_kernels/reference/lookup.h"

namespace winnow {
namespace {

// No tensor for a graph or a type.
struct AttributeAsTensor {
  Tensor operator()(const Tensor& tensor) const { return tensor; }

  template <typename T>
  Tensor operator()(const std::vector<T>& list) const {
    return Tensor::of<T>({std::ssize(list)}, list);
  }

  template <typename T>
  Tensor operator()(const T& value) const {
    if constexpr (kDTypeOf<T> != DType::kUndefined) return Tensor::of<T>({}, {value});
    return {};
  }
};

Tensor zero_of(DType type) {
  Tensor zero(type, {});
  fill_zero(zero);
  return zero;
}

Tensor positions(int64_t count) {
  Tensor result(DType::kInt64, {count});
  std::iota(result.mutable_values<int64_t>().begin(), result.mutable_values<int64_t>().end(), 0);
  return result;
}

// What an unknown key gives, where the values have `type`.
Tensor default_label(const Node& node, DType type) {
  if (node.has("default_tensor")) {
    const Tensor& given = node.tensor("default_tensor");
    expect_entries("default_tensor", given.size(), 1);
    return given;
  }
  if (type == DType::kString) return first_attribute(node, {"default_string"});
  Tensor label(type, {});
  dispatch(Types<float, double, int16_t, int32_t, int64_t>{}, type, [&]<typename T>() {
    label.mutable_values<T>().front() = std::is_integral_v<T>
                                            ? static_cast<T>(node.integer("default_int64"))
                                            : static_cast<T>(node.real("default_float"));
  });
  return label;
}

struct LabelTable {
  KeyIndex keys;
  Tensor values;
  Tensor fallback;
};

using KeysAndValues = std::pair<Tensor, Tensor>;

// `columns` runs once, and its result may depend on the input's type, which never changes.
void encode_labels(CpuCall& call, FunctionRef<KeysAndValues()> columns) {
  const LabelTable& table = call.prepared<LabelTable>([&] {
    const auto [keys, values] = columns();
    if (keys.size() != values.size())
      throw invalid("there are {} keys, but {} values", keys.size(), values.size());
    return std::make_shared<LabelTable>(
        LabelTable{KeyIndex(keys), values, default_label(call.node(), values.type())});
  });
  const Tensor& x = call.input(0);
  Tensor y = call.output(0, table.values.type(), x.extents());
  take_or(table.values, table.keys.find(x), table.fallback, y);
}

// The input's type tells which way a table of texts and numbers is read.
KeysAndValues towards_other_type(const CpuCall& call, const Tensor& texts, const Tensor& numbers) {
  return call.type(0) == DType::kString ? KeysAndValues{texts, numbers}
                                        : KeysAndValues{numbers, texts};
}

void label_encoder(CpuCall& call) {
  const Node& node = call.node();
  encode_labels(call, [&]() -> KeysAndValues {
    if (node.opset == 1) {
      const Tensor classes = first_attribute(node, {"classes_strings"});
      return towards_other_type(call, classes, positions(classes.size()));
    }
    return {first_attribute(node, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
            first_attribute(node,
                            {"values_tensor", "values_strings", "values_int64s", "values_floats"})};
  });
}

void category_mapper(CpuCall& call) {
  encode_labels(call, [&] {
    return towards_other_type(call, first_attribute(call.node(), {"cats_strings"}),
                              first_attribute(call.node(), {"cats_int64s"}));
  });
}

std::string describe_element(const Tensor& x, int64_t at) {
  if (x.type() == DType::kString) return fmt::format("{:?}", x.values<std::string>()[at]);
  return fmt::to_string(to_doubles(x.view({}, at)).front());
}

void one_hot_encoder(CpuCall& call) {
  const Node& node = call.node();
  const Tensor& x = call.input(0);
  const bool is_text = x.type() == DType::kString;
  const KeyIndex& categories = call.prepared<KeyIndex>([&] {
    return std::make_shared<KeyIndex>(
        first_attribute(node, {is_text ? "cats_strings" : "cats_int64s"}));
  });
  Extents extents = x.extents();
  extents.push_back(categories.size());
  Tensor y = call.output(0, DType::kFloat32, extents);
  fill_zero(y);
  const std::vector<int64_t> found = categories.find(x);
  for (int64_t i = 0; i < x.size(); ++i) {
    if (found[i] != kNotFound) {
      y.mutable_values<float>()[i * categories.size() + found[i]] = 1;
    } else if (!node.flag("zeros")) {
      throw invalid("{} at position {} is not a known category", describe_element(x, i), i);
    }
  }
}

void dict_vectorizer(CpuCall& call) {
  const Map& map = call.value(0).map();
  const bool is_text = map.keys.type() == DType::kString;
  const Tensor& vocabulary = call.prepared<Tensor>([&] {
    return std::make_shared<Tensor>(
        first_attribute(call.node(), {is_text ? "string_vocabulary" : "int64_vocabulary"}));
  });
  Tensor y = call.output(0, map.values.type(), {1, vocabulary.size()});
  take_or(map.values, KeyIndex(map.keys).find(vocabulary), zero_of(y.type()), y);
}

void zip_map(CpuCall& call) {
  const Tensor labels = first_attribute(call.node(), {"classlabels_strings", "classlabels_int64s"});
  const Tensor& x = call.input(0);
  const auto [samples, classes] = sample_shape(x);
  if (classes != labels.size() || classes == 0)
    throw invalid("{} class labels do not fit shape {}", labels.size(), to_string(x.extents()));
  Sequence maps{x.type()};
  for (int64_t sample = 0; sample < samples; ++sample)
    maps.items.emplace_back(Map{labels, x.view({classes}, sample * classes)});
  call.set_output(0, std::move(maps));
}

// Reads the number that the text starts with.
template <typename T>
T parse_number(const std::string& text) {
  T number{};
  const std::size_t first = std::min(text.find_first_not_of(" +"), text.size());
  if (std::from_chars(text.data() + first, text.data() + text.size(), number).ec != std::errc())
    throw invalid("{:?} is not a number of type {}", text, kDTypeOf<T>);
  return number;
}

// Floats or strings, as floats, strings or int64.
Tensor cast_map_values(const Tensor& values, DType type) {
  if (values.type() == type) return values;
  if (values.type() == DType::kFloat32 && type == DType::kInt64)
    return Tensor::of(values.extents(), to_int64s(values));
  Tensor result(type, values.extents());
  for (int64_t i = 0; i < values.size(); ++i) {
    if (type == DType::kString) {
      result.mutable_values<std::string>()[i] = fmt::format("{:f}", values.values<float>()[i]);
    } else if (type == DType::kFloat32) {
      result.mutable_values<float>()[i] = parse_number<float>(values.values<std::string>()[i]);
    } else {
      result.mutable_values<int64_t>()[i] = parse_number<int64_t>(values.values<std::string>()[i]);
    }
  }
  return result;
}

void cast_map(CpuCall& call) {
  constexpr DType kTargets[] = {DType::kFloat32, DType::kString, DType::kInt64};
  const Node& node = call.node();
  const DType type =
      kTargets[choice_of("cast_to", node.text("cast_to"), {"TO_FLOAT", "TO_STRING", "TO_INT64"})];
  const bool is_sparse = choice_of("map_form", node.text("map_form"), {"DENSE", "SPARSE"}) == 1;
  const Map& map = call.value(0).map();
  const Tensor values = cast_map_values(map.values, type);
  const auto keys = map.keys.values<int64_t>();
  std::vector<int64_t> sorted(keys.begin(), keys.end());
  std::sort(sorted.begin(), sorted.end());

  Tensor y = call.output(0, type, {1, is_sparse ? node.integer("max_map") : values.size()});
  fill_zero(y);
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t at =
        is_sparse ? keys[i]
                  : std::lower_bound(sorted.begin(), sorted.end(), keys[i]) - sorted.begin();
    if (!in_range(at, y.size())) throw invalid("key {} is outside [0, {})", at, y.size());
    copy_elements(values, i, y, at, 1);
  }
}

}  // namespace

Tensor first_attribute(const Node& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names)
    for (const Attribute& attribute : node.attributes)
      if (attribute.name == name) return std::visit(AttributeAsTensor{}, attribute.value);
  throw invalid("it needs the attribute {}", fmt::join(std::span(names), " or "));
}

void register_ml_encoders(OpTable& table) {
  table.add(ml_op("LabelEncoder", label_encoder, rows::elementwise));
  table.add(ml_op("CategoryMapper", category_mapper, rows::elementwise));
  table.add(ml_op("OneHotEncoder", one_hot_encoder, rows::categories));
  table.add(ml_op("DictVectorizer", dict_vectorizer));
  table.add(ml_op("ZipMap", zip_map));
  table.add(ml_op("CastMap", cast_map));
}

}  // namespace winnow
