// Element types, as Triton numbers and names them.
#pragma once

#include <algorithm>
#include <array>

#include "integrations/triton/triton_api.h"
#include "winnow/winnow_c.h"

namespace winnow::triton {

struct TypeName {
  winnow_dtype dtype;
  const char* in_config;
};

// By Triton's number.
inline constexpr std::array<TypeName, 15> kTypes{{{WINNOW_UNDEFINED, "TYPE_INVALID"},
                                                  {WINNOW_BOOL, "TYPE_BOOL"},
                                                  {WINNOW_UINT8, "TYPE_UINT8"},
                                                  {WINNOW_UINT16, "TYPE_UINT16"},
                                                  {WINNOW_UINT32, "TYPE_UINT32"},
                                                  {WINNOW_UINT64, "TYPE_UINT64"},
                                                  {WINNOW_INT8, "TYPE_INT8"},
                                                  {WINNOW_INT16, "TYPE_INT16"},
                                                  {WINNOW_INT32, "TYPE_INT32"},
                                                  {WINNOW_INT64, "TYPE_INT64"},
                                                  {WINNOW_FLOAT16, "TYPE_FP16"},
                                                  {WINNOW_FLOAT32, "TYPE_FP32"},
                                                  {WINNOW_FLOAT64, "TYPE_FP64"},
                                                  {WINNOW_STRING, "TYPE_STRING"},
                                                  {WINNOW_BFLOAT16, "TYPE_BF16"}}};

// kInvalid for a type that Triton lacks.
inline DataType to_triton(winnow_dtype dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &TypeName::dtype);
  return static_cast<DataType>(found == kTypes.end() ? 0 : found - kTypes.begin());
}

inline const TypeName& name_of(DataType type) { return kTypes.at(static_cast<size_t>(type)); }

}  // namespace winnow::triton
