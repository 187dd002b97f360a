#include "core/dispatch.h"
#include "core/errors.h"

namespace winnow {
namespace {

struct TypeFacts {
  std::string_view name;
  int bits;
  bool floating;
};

// Indexed by DType.
constexpr TypeFacts kTypes[] = {
    {"undefined", 0, false},
    {"float", 32, true},
    {"uint8", 8, false},
    {"int8", 8, false},
    {"uint16", 16, false},
    {"int16", 16, false},
    {"int32", 32, false},
    {"int64", 64, false},
    {"string", 8 * sizeof(std::string), false},
    {"bool", 8, false},
    {"float16", 16, true},
    {"double", 64, true},
    {"uint32", 32, false},
    {"uint64", 64, false},
    {"complex64", 64, false},
    {"complex128", 128, false},
    {"bfloat16", 16, true},
    {"float8e4m3fn", 8, true},
    {"float8e4m3fnuz", 8, true},
    {"float8e5m2", 8, true},
    {"float8e5m2fnuz", 8, true},
    {"uint4", 4, false},
    {"int4", 4, false},
    {"float4e2m1", 4, true},
    {"float8e8m0", 8, true},
    {"uint2", 2, false},
    {"int2", 2, false},
    {"float6e2m3", 6, true},
    {"float6e3m2", 6, true},
};

const TypeFacts& facts(DType type) {
  const auto code = static_cast<std::size_t>(type);
  return kTypes[code < std::size(kTypes) ? code : 0];
}

}  // namespace

std::string_view dtype_name(DType type) { return facts(type).name; }
int dtype_bits(DType type) { return facts(type).bits; }
int dtype_size(DType type) { return (facts(type).bits + 7) / 8; }
bool is_floating(DType type) { return facts(type).floating; }

DType dtype_from_code(int64_t code) {
  if (code <= 0 || code >= std::ssize(kTypes))
    throw error<InvalidModel>("{} is not an ONNX element type", code);
  return static_cast<DType>(code);
}

void throw_unsupported_type(DType type) { throw invalid("type {} is not supported here", type); }

}  // namespace winnow
