// Elements as files hold them: little-endian, with sub-byte types packed from the low bits up.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "winnow/tensor.h"

namespace winnow {

struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<void> owner;  // Null where they are only borrowed.
};

std::int64_t packed_size(DType type, const Extents& extents);

// Uses the bytes in place where they have an owner and need no change. Throws InvalidArgument
// where their number does not fit the shape.
Tensor unpack(DType type, Extents extents, const SharedBytes& packed);

std::string pack(const Tensor& tensor);

}  // namespace winnow
