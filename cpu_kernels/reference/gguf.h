// GGUF's block formats of quantised weights, as ONNX's DequantizePacked names them.
#pragma once

#include <span>
#include <string_view>

#include "core/portable.h"

namespace winnow {

struct GgufFormat {
  std::string_view name;
  int elements;  // In a block.
  int bytes;
  float (*decode)(const uint8_t* block, int element);
};

// All but the seven IQ1, IQ2 and IQ3 formats, which need large codebooks.
std::span<const GgufFormat> gguf_formats();

}  // namespace winnow
