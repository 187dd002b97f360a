#include "cpu_kernels/reference/gguf.h"

#include <cmath>
#include <cstring>

#include "core/half.h"
#include "cpu_kernels/reference/minifloat.h"

namespace winnow {
namespace {

using Block = const uint8_t*;

template <typename T>
float number_at(Block bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return Wide<T>(value);
}

float half_at(Block bytes) { return number_at<Half>(bytes); }

// Field `i` of `bits` bits. Each run of `lanes` bytes gives its lowest fields first, one from each
// byte, and then the next higher ones.
int field(Block bytes, int i, int bits, int lanes) {
  const int planes = 8 / bits, run = i / (planes * lanes), plane = i / lanes % planes;
  return bytes[run * lanes + i % lanes] >> (plane * bits) & ((1 << bits) - 1);
}

int nibble(Block bytes, int i) { return field(bytes, i, 4, 16); }

// Four bytes of fifth bits, then the nibbles.
int five_bits(Block bytes, int i) { return nibble(bytes + 4, i) | field(bytes, i, 1, 1) << 4; }

float nonlinear(int code) {
  constexpr int8_t kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[code];
}

// The formats' scales are halved to match. Their zero has no sign.
float doubled_float4(int code) { return 2 * decode_minifloat(DType::kFloat4E2M1, code) + 0.0f; }

float q4_0(Block b, int i) { return half_at(b) * float(nibble(b + 2, i) - 8); }
float q4_1(Block b, int i) { return half_at(b) * float(nibble(b + 4, i)) + half_at(b + 2); }
float q5_0(Block b, int i) { return half_at(b) * float(five_bits(b + 2, i) - 16); }
float q5_1(Block b, int i) { return half_at(b) * float(five_bits(b + 4, i)) + half_at(b + 2); }
float q8_0(Block b, int i) { return half_at(b) * number_at<int8_t>(b + 2 + i); }
float q8_1(Block b, int i) { return half_at(b) * number_at<int8_t>(b + 4 + i); }
float q8_k(Block b, int i) { return number_at<float>(b) * number_at<int8_t>(b + 4 + i); }
float q1_0(Block b, int i) { return field(b + 2, i, 1, 1) != 0 ? half_at(b) : -half_at(b); }
float q2_0(Block b, int i) { return half_at(b) * float(field(b + 2, i, 2, 1) - 1); }
float tq2_0(Block b, int i) { return half_at(b + 64) * float(field(b, i, 2, 32) - 1); }
float iq4_nl(Block b, int i) { return half_at(b) * nonlinear(nibble(b + 2, i)); }

float q2_k(Block b, int i) {
  const int scale = b[i / 16] & 15, least = b[i / 16] >> 4;
  return half_at(b + 80) * float(scale) * float(field(b + 16, i, 2, 32)) -
         half_at(b + 82) * float(least);
}

float q3_k(Block b, int i) {
  const int scale = field(b + 96, i / 16, 4, 8) | field(b + 104, i / 16, 2, 4) << 4;
  const int code = field(b + 32, i, 2, 32) | field(b, i, 1, 32) << 2;
  return half_at(b + 108) * float(scale - 32) * float(code - 4);
}

// Q4_K and Q5_K: twelve bytes hold a 6-bit scale and a 6-bit offset for each of eight parts.
float scaled_part(Block b, int part, int code) {
  const auto six_bits = [&](int which) {
    const Block first_four = b + 4 + 4 * which;
    if (part < 4) return first_four[part] & 63;
    return field(b + 12, 4 * which + part - 4, 4, 4) | first_four[part - 4] >> 6 << 4;
  };
  return half_at(b) * float(six_bits(0)) * float(code) - half_at(b + 2) * float(six_bits(1));
}

float q4_k(Block b, int i) { return scaled_part(b, i / 32, field(b + 16, i, 4, 32)); }

float q5_k(Block b, int i) {
  return scaled_part(b, i / 32, field(b + 48, i, 4, 32) | field(b + 16, i, 1, 32) << 4);
}

float q6_k(Block b, int i) {
  const int code = field(b, i, 4, 64) | field(b + 128, i, 2, 32) << 4;
  return half_at(b + 208) * number_at<int8_t>(b + 192 + i / 16) * float(code - 32);
}

float iq4_xs(Block b, int i) {
  const int scale = field(b + 4, i / 32, 4, 1) | field(b + 2, i / 32, 2, 1) << 4;
  return half_at(b) * float(scale - 32) * nonlinear(nibble(b + 8, i));
}

// A byte is a fraction of 256, whose digits in base 3 are up to five elements.
float tq1_0(Block b, int i) {
  const int first_byte = i < 160 ? 0 : i < 240 ? 32 : 48, lanes = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int in_run = i - 5 * first_byte;
  uint8_t fraction = b[first_byte + in_run % lanes];
  for (int digit = 0; digit < in_run / lanes; ++digit) fraction *= 3;
  const int trit = fraction * 3 / 256;
  return half_at(b + 52) * float(trit - 1);
}

float mxfp4(Block b, int i) {
  return std::ldexp(1.0f, b[0] - 128) * doubled_float4(nibble(b + 1, i));
}

// The scale is an unsigned float8, whose NaN counts as zero.
float nvfp4(Block b, int i) {
  const int code = b[i / 16];
  const int exponent = code >> 3 & 15, steps = (code & 7) + (exponent != 0 ? 8 : 0);
  const float scale = code == 127 ? 0 : std::ldexp(float(steps), std::max(exponent, 1) - 11);
  return scale * doubled_float4(field(b + 4, i, 4, 8));
}

constexpr GgufFormat kFormats[] = {
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},     {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},  {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:nvfp4", 64, 36, nvfp4},
};

}  // namespace

std::span<const GgufFormat> gguf_formats() { return kFormats; }

}  // namespace winnow
