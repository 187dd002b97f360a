// NumPy's .npy and .npz formats. Errors are InvalidArgument or LimitExceeded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "winnow/value.h"

namespace winnow {

bool is_npy(std::string_view bytes);
Tensor read_npy(std::string_view bytes);
std::string write_npy(const Tensor& tensor);

bool is_npz(std::string_view bytes);
std::vector<NamedValue> read_npz(std::string_view bytes);

}  // namespace winnow
