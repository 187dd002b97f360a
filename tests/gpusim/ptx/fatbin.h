#pragma once

#include <string>

namespace gpusim::ptx {

bool is_cubin(const void* image);

// The PTX in a code image: PTX text itself, a fat binary, or nvcc's wrapper around one. Of several,
// the newest that an H100 can run. Throws Unsupported if there is none that can be read.
std::string find_ptx(const void* image);

}  // namespace gpusim::ptx
