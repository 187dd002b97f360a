#include "backend/c_api/values.h"

namespace winnow::c_api {
namespace {

static_assert(WINNOW_FLOAT6E3M2 == static_cast<int>(DType::kFloat6E3M2));

winnow_dtype number_of(DType type) { return static_cast<winnow_dtype>(type); }

Tensor to_tensor(const winnow_value& value) {
  if (value.kind != WINNOW_TENSOR)
    throw invalid("expected a host tensor, but its kind is {}", value.kind);
  Tensor tensor(to_dtype(value.dtype), to_extents(value.extents, value.rank), value.data);
  if (tensor.size() > 0) required(value.data, "data");
  if (tensor.type() != DType::kString) {
    const bool is_complex = value.dtype == WINNOW_COMPLEX64 || value.dtype == WINNOW_COMPLEX128;
    const int alignment = dtype_size(tensor.type()) / (is_complex ? 2 : 1);
    if (reinterpret_cast<uintptr_t>(value.data) % alignment != 0)
      throw invalid("data is not aligned to {} bytes", alignment);
    return tensor;
  }
  Tensor strings(DType::kString, tensor.extents());
  const auto* next = static_cast<const winnow_string*>(value.data);
  for (std::string& text : strings.mutable_values<std::string>()) text = to_text(*next++);
  return strings;
}

Map to_map(const winnow_value& value) {
  const auto items = array(value.items, value.item_count, "items");
  if (items.size() != 2 || items[0].rank != 1 || items[1].rank != 1)
    throw invalid("a map needs two items of rank 1, its keys and its values");
  return {to_tensor(items[0]), to_tensor(items[1])};
}

Value to_tensor_or_map(const winnow_value& value) {
  return value.kind == WINNOW_MAP ? Value(to_map(value)) : Value(to_tensor(value));
}

Value to_value(const winnow_value& value) {
  if (value.kind == WINNOW_NONE) return {};
  if (value.kind == WINNOW_CUDA_TENSOR) throw invalid("a CUDA tensor needs winnow_session_enqueue");
  if (value.kind != WINNOW_SEQUENCE) return to_tensor_or_map(value);
  Sequence sequence{to_dtype(value.dtype)};
  for (const winnow_value& item : array(value.items, value.item_count, "items"))
    sequence.items.push_back(to_tensor_or_map(item));
  return sequence;
}

template <typename Named, typename Convert>
std::vector<Named> convert_inputs(const winnow_value* inputs, std::size_t count, Convert convert) {
  std::vector<Named> converted;
  for (const winnow_value& input : array(inputs, count, "inputs")) {
    const std::string name = text_or(input.name);
    try {
      converted.push_back({name, convert(input)});
    } catch (Error& error) {
      error.add_context(name.empty() ? fmt::format("input {}", converted.size())
                                     : fmt::format("input '{}'", name));
      throw;
    }
  }
  return converted;
}

const char* const* list_of(const std::vector<std::string>& names, Storage& storage) {
  auto& list = storage.keep(std::vector<const char*>());
  for (const std::string& name : names) list.push_back(name.c_str());
  list.push_back(nullptr);
  return list.data();
}

// Pointers, so that the structs can grow.
template <typename Item, typename View>
auto list_of(const std::vector<Item>& items, Storage& storage, View view) {
  auto& list = storage.keep(std::vector<const decltype(view(items[0]))*>());
  for (const Item& item : items) list.push_back(&storage.keep(view(item)));
  list.push_back(nullptr);
  return list.data();
}

}  // namespace

DType to_dtype(winnow_dtype dtype) {
  if (dtype < 0 || dtype > WINNOW_INT2) throw invalid("{} is not an element type", dtype);
  return static_cast<DType>(dtype);
}

Extents to_extents(const int64_t* extents, std::size_t rank) {
  const auto given = array(extents, rank, "extents");
  Extents copy(given.begin(), given.end());
  element_count(copy);
  return copy;
}

std::string to_text(winnow_string text) {
  const auto characters = array(text.data, text.size, "a string");
  return {characters.begin(), characters.end()};
}

CudaTensor to_cuda_tensor(const winnow_value& value) {
  return {to_dtype(value.dtype), to_extents(value.extents, value.rank), value.data};
}

std::vector<NamedValue> to_inputs(const winnow_value* inputs, std::size_t count) {
  return convert_inputs<NamedValue>(inputs, count, to_value);
}

std::vector<Feed> to_feeds(const winnow_value* inputs, std::size_t count) {
  return convert_inputs<Feed>(inputs, count,
                              [](const winnow_value& input) -> decltype(Feed::value) {
                                if (input.kind == WINNOW_CUDA_TENSOR) return to_cuda_tensor(input);
                                return to_value(input);
                              });
}

winnow_value view_of(const Tensor& tensor, Storage& storage) {
  if (tensor.type() == DType::kUndefined) return {.kind = WINNOW_NONE};
  winnow_value view{.dtype = number_of(tensor.type()),
                    .rank = tensor.extents().size(),
                    .extents = tensor.extents().data(),
                    .data = const_cast<void*>(tensor.data())};
  if (tensor.type() != DType::kString) return view;
  auto& strings = storage.keep(std::vector<winnow_string>());
  for (const std::string& text : tensor.values<std::string>())
    strings.push_back({text.c_str(), text.size()});
  view.data = strings.data();
  return view;
}

winnow_value view_of(const Value& value, Storage& storage) {
  if (value.kind() == ValueKind::kNone) return {.kind = WINNOW_NONE};
  if (value.kind() == ValueKind::kTensor) return view_of(value.tensor(), storage);
  auto& items = storage.keep(std::vector<winnow_value>());
  if (value.kind() == ValueKind::kMap) {
    items = {view_of(value.map().keys, storage), view_of(value.map().values, storage)};
    return {.kind = WINNOW_MAP, .dtype = items[1].dtype, .item_count = 2, .items = items.data()};
  }
  for (const Value& item : value.sequence().items) items.push_back(view_of(item, storage));
  return {.kind = WINNOW_SEQUENCE,
          .dtype = number_of(value.sequence().element_type),
          .item_count = items.size(),
          .items = items.data()};
}

winnow_value view_of(const CudaTensor& tensor, Storage& /*storage*/) {
  return {.kind = tensor.type == DType::kUndefined ? WINNOW_NONE : WINNOW_CUDA_TENSOR,
          .dtype = number_of(tensor.type),
          .rank = tensor.extents.size(),
          .extents = tensor.extents.data(),
          .data = tensor.data};
}

winnow_port view_of(const PortInfo& port, Storage& storage) {
  constexpr winnow_kind kKinds[] = {WINNOW_NONE, WINNOW_TENSOR, WINNOW_SEQUENCE, WINNOW_MAP};
  const ValueType& type = port.type;
  auto& extents = storage.keep(Extents());
  auto& names = storage.keep(std::vector<std::string>());
  for (const DeclaredDim& dim : type.shape.value_or(std::vector<DeclaredDim>())) {
    extents.push_back(dim.length);
    names.push_back(dim.name);
  }
  return {.name = port.name.c_str(),
          .type = storage.keep(to_string(type)).c_str(),
          .kind = kKinds[static_cast<int>(type.kind)],
          .dtype = number_of(type.element),
          .key_dtype = number_of(type.key),
          .rank = type.shape ? static_cast<int32_t>(extents.size()) : -1,
          .extents = extents.data(),
          .axis_names = list_of(names, storage),
          .optional = type.optional,
          .required = port.required};
}

winnow_plan view_of(const Plan& plan, Storage& storage) {
  const auto node = [&](const PlannedNode& planned) {
    constexpr const char* kPlaces[] = {"cpu", "cuda", "host"};
    return winnow_planned_node{.name = planned.name.c_str(),
                               .op = planned.op.c_str(),
                               .place = kPlaces[static_cast<int>(planned.place)],
                               .reason = planned.reason.c_str(),
                               .region = planned.region,
                               .depth = planned.depth,
                               .executions = planned.executions,
                               .inputs = list_of(planned.inputs, storage),
                               .outputs = list_of(planned.outputs, storage),
                               .sources = list_of(planned.sources, storage)};
  };
  const auto transfer = [](const PlannedTransfer& planned) {
    return winnow_planned_transfer{planned.value.c_str(), planned.bytes};
  };
  const auto launch = [&](const PlannedLaunch& planned) {
    return winnow_planned_launch{planned.kernel.c_str(), list_of(planned.nodes, storage)};
  };
  const auto segment = [&](const PlannedSegment& planned) {
    return winnow_planned_segment{.uploads = list_of(planned.uploads, storage, transfer),
                                  .launches = list_of(planned.launches, storage, launch),
                                  .downloads = list_of(planned.downloads, storage, transfer),
                                  .arena_bytes = planned.arena_bytes,
                                  .wait_node = planned.wait_node.c_str(),
                                  .wait_reason = planned.wait_reason.c_str()};
  };
  return {list_of(plan.nodes, storage, node), list_of(plan.segments, storage, segment),
          plan.incomplete.c_str(), plan.replayable};
}

}  // namespace winnow::c_api

size_t winnow_dtype_size(winnow_dtype dtype) {
  if (dtype == WINNOW_STRING) return sizeof(winnow_string);
  return dtype < 0 || dtype > WINNOW_INT2 ? 0 : dtype_size(static_cast<winnow::DType>(dtype));
}
