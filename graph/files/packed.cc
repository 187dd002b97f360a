#include "graph/files/packed.h"

#include <bit>
#include <cstring>

#include "core/dispatch.h"
#include "core/errors.h"

namespace winnow {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int kByteBits = 8;

void unpack_narrow(std::string_view packed, Tensor& tensor) {
  const int bits = dtype_bits(tensor.type());
  const bool is_signed = tensor.type() == DType::kInt4 || tensor.type() == DType::kInt2;
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  auto* elements = static_cast<uint8_t*>(tensor.mutable_data());
  for (int64_t at = 0; at < tensor.size(); ++at) {
    const int64_t byte = at * bits / kByteBits, shift = at * bits % kByteBits;
    int field = static_cast<uint8_t>(packed[byte]) >> shift;
    if (shift + bits > kByteBits) field |= packed[byte + 1] << (kByteBits - shift);
    field &= (1 << bits) - 1;
    elements[at] = (field ^ sign) - sign;
  }
}

}  // namespace

int64_t packed_size(DType type, const Extents& extents) {
  const int bits = dtype_bits(type);
  const int64_t count = element_count(extents);
  return bits < kByteBits ? ceil_div(checked_mul(count, bits), kByteBits)
                          : checked_mul(count, dtype_size(type));
}

Tensor unpack(DType type, Extents extents, const SharedBytes& packed) {
  const std::string_view bytes = packed.bytes;
  if (type == DType::kString) throw invalid("strings cannot be stored as raw bytes");
  if (const int64_t expected = packed_size(type, extents); std::ssize(bytes) != expected)
    throw invalid("{}{} takes {} bytes, but the data has {}", type, to_string(extents), expected,
                  bytes.size());

  const bool is_narrow = dtype_bits(type) < kByteBits;
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % dtype_size(type) == 0;
  if (packed.owner && is_aligned && !is_narrow && type != DType::kBool)
    return {type, std::move(extents), const_cast<char*>(bytes.data()), packed.owner};

  Tensor tensor(type, std::move(extents));
  if (is_narrow) {
    unpack_narrow(bytes, tensor);
  } else if (type == DType::kBool) {
    std::transform(bytes.begin(), bytes.end(), tensor.mutable_values<bool>().begin(),
                   [](char byte) { return byte != 0; });
  } else if (!bytes.empty()) {
    std::memcpy(tensor.mutable_data(), bytes.data(), bytes.size());
  }
  return tensor;
}

std::string pack(const Tensor& tensor) {
  const auto* elements = static_cast<const char*>(tensor.data());
  const int bits = dtype_bits(tensor.type());
  if (bits >= kByteBits) return {elements, elements + tensor.bytes()};
  std::string packed(packed_size(tensor.type(), tensor.extents()), '\0');
  for (int64_t at = 0; at < tensor.size(); ++at) {
    const int64_t byte = at * bits / kByteBits, shift = at * bits % kByteBits;
    const int field = elements[at] & ((1 << bits) - 1);
    packed[byte] |= field << shift;
    if (shift + bits > kByteBits) packed[byte + 1] |= field >> (kByteBits - shift);
  }
  return packed;
}

}  // namespace winnow
