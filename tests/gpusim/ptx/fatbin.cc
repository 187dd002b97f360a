#include "tests/gpusim/ptx/fatbin.h"

#include <zstd.h>

#include <cstdint>
#include <cstring>

#include "tests/gpusim/ptx/syntax.h"

namespace gpusim::ptx {
namespace {

constexpr uint32_t kWrapperMagic = 0x466243b1;
constexpr uint32_t kFatbinMagic = 0xba55ed50;
constexpr uint32_t kElfMagic = 0x464c457f;
constexpr uint16_t kPtxKind = 1;
constexpr uint64_t kLz4Flag = 0x2000;
constexpr uint64_t kZstandardFlag = 0x8000;
constexpr uint32_t kNewestArchitecture = 90;

struct Wrapper {
  uint32_t magic;
  uint32_t version;
  const void* fatbin;
};

struct Header {
  uint32_t magic;
  uint16_t version;
  uint16_t header_bytes;
  uint64_t payload_bytes;
};

struct Entry {
  uint16_t kind;
  uint16_t version;
  uint32_t header_bytes;
  uint64_t payload_bytes;
  uint32_t compressed_bytes;
  uint32_t unused[2];
  uint32_t architecture;
  uint64_t name;
  uint64_t flags;
  uint64_t reserved;
  uint64_t expanded_bytes;
};

template <typename T>
T read(const void* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

std::string expand(const Entry& entry, const char* payload) {
  std::string text(entry.expanded_bytes, '\0');
  if (ZSTD_isError(ZSTD_decompress(text.data(), text.size(), payload, entry.compressed_bytes)))
    throw Unsupported{"PTX that Zstandard cannot expand"};
  text.resize(strnlen(text.data(), text.size()));
  return text;
}

std::string find_in_fatbin(const char* fatbin) {
  const auto header = read<Header>(fatbin);
  const char* at = fatbin + header.header_bytes;
  Entry best{};
  const char* text = nullptr;
  for (const char* end = at + header.payload_bytes; at < end;) {
    const auto entry = read<Entry>(at);
    if (entry.kind == kPtxKind && entry.architecture <= kNewestArchitecture &&
        entry.architecture > best.architecture) {
      best = entry;
      text = at + entry.header_bytes;
    }
    at += entry.header_bytes + entry.payload_bytes;
  }
  if (text == nullptr) throw Unsupported{"a binary with no PTX for compute_90 or older"};
  if (best.flags & kLz4Flag) throw Unsupported{"PTX compressed with LZ4; use nvcc --no-compress"};
  if (best.flags & kZstandardFlag) return expand(best, text);
  return {text, strnlen(text, best.payload_bytes)};
}

}  // namespace

bool is_cubin(const void* image) { return read<uint32_t>(image) == kElfMagic; }

std::string find_ptx(const void* image) {
  switch (read<uint32_t>(image)) {
    case kWrapperMagic:
      return find_ptx(read<Wrapper>(image).fatbin);
    case kFatbinMagic:
      return find_in_fatbin(static_cast<const char*>(image));
    default:
      return static_cast<const char*>(image);
  }
}

}  // namespace gpusim::ptx
