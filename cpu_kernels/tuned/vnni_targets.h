// Include this before Highway, in a kernel that multiplies bytes. It adds the target that has
// VNNI, and drops those whose vectors cannot be kept in arrays. On a target without VNNI, Highway
// widens the bytes, so no sum saturates.
#pragma once

#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | HWY_RVV)

// This inline function of Highway's holds the set of targets. Where it is not inlined, the linker
// keeps one copy of each name, and other kernels would look for a form that they lack.
#define GetIndex GetIndexWithVnni  // NOLINT(readability-identifier-naming)
