// Orders integers. Those of 64 bits go through Highway's vectorised quicksort.
#pragma once

#include <cstdint>
#include <span>

namespace winnow {

void sort_ascending(std::span<uint64_t> numbers);
void sort_ascending(std::span<__uint128_t> numbers);

// Moves the `count` least to the front, with the greatest of them last. `count` is in [1, size].
void move_least_to_front(std::span<uint64_t> numbers, int64_t count);
void move_least_to_front(std::span<__uint128_t> numbers, int64_t count);

}  // namespace winnow
