// What the tracer knows of a value. It never sees a run's data, only these.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "cuda_kernels/launch.h"
#include "winnow/value.h"

namespace winnow {

// Where a value comes from, which decides what a trace may keep of it.
enum class Origin : uint8_t {
  kConstant,    // The model's, or folded from what is known. Its elements are shared.
  kKeyedInput,  // A small input whose elements are in the trace's key. They are copied.
  kReadBack,    // Computed in the run, and checked by a guard. They are copied.
  kData,        // Any other input, or a result. Only its outline is kept.
};

struct Facts {
  ValueKind kind = ValueKind::kNone;
  DType type = DType::kUndefined;
  Shape shape;

  // Its elements, where every run of the trace has the same ones. They are never a caller's memory.
  std::optional<Value> known;

  // The elements of a small integer tensor that follow from counts on the device.
  std::optional<Shape> sizes;

  // Its place in its buffer, once it is on the device.
  int64_t offset = 0;
  int32_t alignment = kVectorBytes;
  bool fills_buffer = true;

  bool involves_counts() const { return sizes || !is_known(shape); }
  int64_t capacity_bytes() const;

  // The known value, or else its kind, type and extents with no elements.
  Value known_or_outline() const;
};

// Null where an input is left out.
using Operands = std::span<const Facts* const>;

Facts facts_about(const Value& value, Origin origin);

// They are known instead, if no count comes into them.
Facts facts_about_sizes(DType type, const Extents& extents, Shape sizes);

// With each count replaced by its value.
Facts resolved(Facts facts, const int64_t* counts);

// In rising order of strictness. Values of one structure are traced alike, whatever their lengths.
bool same_structure(const Facts& a, const Facts& b);
bool same_outline(const Facts& a, const Facts& b);
bool same_facts(const Facts& a, const Facts& b);

bool same_dims(const Shape& a, const Shape& b);

// A value's kind, and a tensor's type and extents, with no elements.
Value outline_of(const Value& value);

Extents evaluate(const Shape& shape, const int64_t* counts);

// Known values as a host tensor of an integer or bool type.
Tensor make_size_tensor(DType type, Extents extents, const Extents& values);

}  // namespace winnow
