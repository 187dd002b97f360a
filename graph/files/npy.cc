#include <fmt/ranges.h>

#include <charconv>
#include <cstring>

#include "core/elements.h"
#include "core/errors.h"
#include "graph/files/numpy.h"
#include "graph/files/packed.h"
#include "graph/files/utf8.h"

namespace winnow {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int kVersionBytes = 2;
constexpr int kCodePointBytes = 4;

struct TypeCode {
  std::string_view code;
  DType type;
};
constexpr TypeCode kTypeCodes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},       {"i2", DType::kInt16},
    {"i4", DType::kInt32},     {"i8", DType::kInt64},      {"u1", DType::kUint8},
    {"u2", DType::kUint16},    {"u4", DType::kUint32},     {"u8", DType::kUint64},
    {"f2", DType::kFloat16},   {"f4", DType::kFloat32},    {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128}};

struct Header {
  bool big_endian = false;
  std::string_view code;  // Such as "f4".
  bool fortran_order = false;
  Extents extents;
};

std::string_view skip(std::string_view text, std::string_view letters) {
  return text.substr(std::min(text.find_first_not_of(letters), text.size()));
}

// The header is a Python dict with three keys. This gives the text from a key's value on.
std::string_view value_of(std::string_view dict, std::string_view key) {
  const std::size_t at = dict.find(key);
  if (at == std::string_view::npos) throw invalid("the .npy header has no '{}'", key);
  return skip(skip(dict.substr(at + key.size()), "'\" "), ": ");
}

int64_t take_size(std::string_view& text) {
  int64_t size = -1;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), size);
  constexpr int kQuoted = 24;
  if (status != std::errc{} || size < 0)
    throw invalid("the .npy header has {:?} where a size should be", text.substr(0, kQuoted));
  text.remove_prefix(end - text.data());
  return size;
}

Header parse_header(std::string_view dict) {
  Header header;
  std::string_view descr = value_of(dict, "descr");
  if (descr.starts_with('[')) throw invalid("it holds a structured array, which is no tensor");
  descr = skip(descr, "'\"");
  header.big_endian = descr.starts_with('>');
  descr = skip(descr, "<>|=");
  header.code = descr.substr(0, descr.find_first_of("'\""));
  header.fortran_order = value_of(dict, "fortran_order").starts_with("True");

  constexpr std::size_t kNumpyMaxRank = 64;
  std::string_view shape = skip(value_of(dict, "shape"), "( ");
  // Python 2 wrote an L after a long integer.
  for (; !shape.starts_with(')'); shape = skip(shape, "L, ")) {
    if (header.extents.size() == kNumpyMaxRank)
      throw error<LimitExceeded>("its rank passes NumPy's limit of {}", kNumpyMaxRank);
    header.extents.push_back(take_size(shape));
  }
  return header;
}

void swap_bytes(Tensor& tensor) {
  const bool is_complex = tensor.type() == DType::kComplex64 || tensor.type() == DType::kComplex128;
  const int width = dtype_size(tensor.type()) / (is_complex ? 2 : 1);
  auto* bytes = static_cast<char*>(tensor.mutable_data());
  for (int64_t at = 0; at < tensor.bytes(); at += width)
    std::reverse(bytes + at, bytes + at + width);
}

std::string decode_utf32(std::string_view item, bool big_endian) {
  std::string text;
  for (std::size_t at = 0; at < item.size(); at += kCodePointBytes) {
    uint32_t point = 0;
    std::memcpy(&point, &item[at], kCodePointBytes);
    append_utf8(text, big_endian ? __builtin_bswap32(point) : point);
  }
  return text;
}

// Items have one width, and are padded with zeros. 'S' is bytes, and 'U' is UTF-32.
Tensor read_strings(const Header& header, std::string_view data) {
  const bool is_unicode = header.code.starts_with('U');
  std::string_view digits = header.code.substr(1);
  const int64_t width = checked_mul(take_size(digits), is_unicode ? kCodePointBytes : 1);
  const int64_t count = element_count(header.extents);
  if (checked_mul(count, width) != std::ssize(data) || (width == 0 && count > 0))
    throw invalid("{} strings of {} bytes do not fit {} bytes of data", count, width, data.size());
  Tensor tensor(DType::kString, header.extents);
  for (std::string& text : tensor.mutable_values<std::string>()) {
    const std::string_view item = data.substr(0, width);
    text = is_unicode ? decode_utf32(item, header.big_endian) : std::string(item);
    text.erase(text.find_last_not_of('\0') + 1);
    data.remove_prefix(width);
  }
  return tensor;
}

Tensor read_elements(const Header& header, std::string_view data) {
  if (header.code.starts_with('O'))
    throw invalid("it holds a pickled array of Python objects; save it with a plain dtype");
  if (header.code.starts_with('U') || header.code.starts_with('S'))
    return read_strings(header, data);
  for (const auto& [code, type] : kTypeCodes) {
    if (code != header.code) continue;
    Tensor tensor = unpack(type, header.extents, {data});
    if (header.big_endian) swap_bytes(tensor);
    return tensor;
  }
  throw invalid("NumPy's type {:?} is not an ONNX element type", header.code);
}

Tensor from_column_major(const Tensor& stored) {
  Tensor tensor(stored.type(), stored.extents());
  const Extents strides = strides_of(stored.extents());
  const Extents reversed(stored.extents().rbegin(), stored.extents().rend());
  Extents index(reversed.size(), 0);
  for (int64_t from = 0; from < stored.size(); ++from, advance(index, reversed)) {
    int64_t to = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis)
      to += index[axis] * strides[index.size() - 1 - axis];
    copy_elements(stored, from, tensor, to, 1);
  }
  return tensor;
}

struct Encoded {
  std::string descr;
  std::string data;
};

Encoded encode_strings(const Tensor& tensor) {
  std::vector<std::u32string> items;
  std::size_t width = 1;
  for (const std::string& text : tensor.values<std::string>())
    width = std::max(width, items.emplace_back(decode_utf8(text)).size());
  Encoded encoded{fmt::format("<U{}", width)};
  for (std::u32string item : items) {
    item.resize(width);
    encoded.data.append(reinterpret_cast<const char*>(item.data()), width * kCodePointBytes);
  }
  return encoded;
}

Encoded encode(const Tensor& tensor) {
  if (tensor.type() == DType::kString) return encode_strings(tensor);
  for (const auto& [code, type] : kTypeCodes)
    if (type == tensor.type())
      return {fmt::format("{}{}", dtype_size(type) == 1 ? '|' : '<', code), pack(tensor)};
  throw invalid("NumPy has no type for {}; save it as .pb", tensor.type());
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor read_npy(std::string_view bytes) {
  const auto take = [&](std::size_t count) {
    if (bytes.size() < count) throw invalid("the .npy header is truncated");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  if (take(kMagic.size()) != kMagic) throw invalid("it is not a .npy file");
  const int version = take(kVersionBytes)[0];
  if (version < 1 || version > 3) throw invalid(".npy version {} is not 1, 2 or 3", version);
  const std::string_view length_field = take(version == 1 ? sizeof(uint16_t) : sizeof(uint32_t));
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());

  const Header header = parse_header(take(length));
  Tensor tensor = read_elements(header, bytes);
  return header.fortran_order ? from_column_major(tensor) : tensor;
}

std::string write_npy(const Tensor& tensor) {
  const auto [descr, data] = encode(tensor);
  std::string dict =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", descr,
                  fmt::join(tensor.extents(), ", "), tensor.rank() == 1 ? "," : "");
  constexpr int64_t kDataAlignment = 64;
  constexpr int64_t kPrefixBytes = kMagic.size() + kVersionBytes + sizeof(uint16_t);
  dict.resize(round_up(kPrefixBytes + std::ssize(dict) + 1, kDataAlignment) - kPrefixBytes, ' ');
  dict.back() = '\n';

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(dict.size() & 0xff), static_cast<char>(dict.size() >> 8)};
  return std::move(file) + dict + data;
}

}  // namespace winnow
