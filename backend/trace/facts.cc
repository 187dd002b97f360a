#include "backend/trace/facts.h"

#include <algorithm>
#include <cstring>

#include "core/dispatch.h"
#include "core/elements.h"
#include "core/errors.h"

namespace winnow {
namespace {

Value outline_of(ValueKind kind, DType type, const Extents& extents) {
  if (kind == ValueKind::kTensor) return Tensor(type, extents, nullptr);
  if (kind == ValueKind::kSequence) return Sequence{};
  return kind == ValueKind::kMap ? Value(Map{}) : Value();
}

bool same_counts(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, {}, &Dim::count, &Dim::count);
}

}  // namespace

int64_t Facts::capacity_bytes() const { return checked_mul(capacity(shape), dtype_size(type)); }

Value Facts::known_or_outline() const {
  return known ? *known : outline_of(kind, type, to_extents(shape));
}

Value outline_of(const Value& value) {
  if (value.kind() != ValueKind::kTensor) return outline_of(value.kind(), {}, {});
  return outline_of(value.kind(), value.tensor().type(), value.tensor().extents());
}

Facts facts_about(const Value& value, Origin origin) {
  Facts facts{value.kind()};
  if (value.kind() == ValueKind::kTensor) {
    facts.type = value.tensor().type();
    facts.shape = to_shape(value.tensor().extents());
  }
  if (origin == Origin::kConstant) facts.known = value;
  if (origin == Origin::kKeyedInput || origin == Origin::kReadBack)
    facts.known = value.tensor().clone();
  return facts;
}

Facts facts_about_sizes(DType type, const Extents& extents, Shape sizes) {
  if (is_known(sizes))
    return facts_about(make_size_tensor(type, extents, to_extents(sizes)), Origin::kConstant);
  return {ValueKind::kTensor, type, to_shape(extents), std::nullopt, std::move(sizes)};
}

Facts resolved(Facts facts, const int64_t* counts) {
  const Extents extents = evaluate(facts.shape, counts);
  if (facts.sizes)
    return facts_about_sizes(facts.type, extents, to_shape(evaluate(*facts.sizes, counts)));
  facts.shape = to_shape(extents);
  facts.fills_buffer = false;
  return facts;
}

bool same_dims(const Shape& a, const Shape& b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(Dim)) == 0);
}

bool same_structure(const Facts& a, const Facts& b) {
  return a.kind == b.kind && a.type == b.type && same_counts(a.shape, b.shape) &&
         a.known.has_value() == b.known.has_value() && a.sizes.has_value() == b.sizes.has_value() &&
         (!a.sizes || same_counts(*a.sizes, *b.sizes));
}

bool same_outline(const Facts& a, const Facts& b) {
  return same_dims(a.shape, b.shape) && same_structure(a, b) &&
         (!a.sizes || same_dims(*a.sizes, *b.sizes)) && a.offset == b.offset &&
         a.alignment == b.alignment && a.fills_buffer == b.fills_buffer;
}

bool same_facts(const Facts& a, const Facts& b) {
  if (&a == &b) return true;
  if (!same_outline(a, b)) return false;
  if (!a.known || a.kind == ValueKind::kNone) return true;
  if (a.kind != ValueKind::kTensor) return false;
  const Tensor &first = a.known->tensor(), &second = b.known->tensor();
  return first.data() == second.data() || identical(first, second);
}

Extents evaluate(const Shape& shape, const int64_t* counts) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(counts));
  return extents;
}

Tensor make_size_tensor(DType type, Extents extents, const Extents& values) {
  Tensor tensor(type, std::move(extents));
  dispatch(Types<int64_t, int32_t, bool>{}, type, [&]<typename T>() {
    std::copy(values.begin(), values.end(), tensor.mutable_values<T>().begin());
  });
  return tensor;
}

}  // namespace winnow
