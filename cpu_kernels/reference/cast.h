// Conversions between all real types and strings. The scalar ops are faster where they apply.
#pragma once

#include <span>

#include "cpu_kernels/reference/minifloat.h"
#include "winnow/tensor.h"

namespace winnow {

// These convert elements from `first` on, of any type but strings and complex numbers.
void read_reals(const Tensor& from, int64_t first, std::span<double> values);
void write_reals(std::span<const double> values, Tensor& to, int64_t first, CastOptions = {});

// Throws InvalidArgument on a string that is no number.
void cast_reference(const Tensor& from, Tensor& to, CastOptions options = {});

// For the integers of 2 and 4 bits, whose bytes are sign-extended: the byte with these low bits.
uint8_t wrap_to_sub_byte(DType type, uint8_t bits);

bool is_signed_integer(DType type);

}  // namespace winnow
