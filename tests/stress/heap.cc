// Replaces operator new to count. gpusim has a C++ library of its own, and so is left out.
#include "heap.h"

#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace {

// Relaxed, so that it orders nothing that ThreadSanitizer should find unordered.
std::atomic<std::int64_t> live_bytes = 0;

void* counted(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  live_bytes.fetch_add(malloc_usable_size(block), std::memory_order_relaxed);
  return block;
}

void release(void* block) {
  live_bytes.fetch_sub(malloc_usable_size(block), std::memory_order_relaxed);
  std::free(block);
}

}  // namespace

std::int64_t stress::live_heap_bytes() { return live_bytes; }

void* operator new(std::size_t bytes) { return counted(std::malloc(bytes)); }
// A sanitizer's own version of this would not call the one above.
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  void* block = std::malloc(bytes);
  return block == nullptr ? nullptr : counted(block);
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return counted(memalign(static_cast<std::size_t>(alignment), bytes));
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, std::size_t) noexcept { release(block); }
void operator delete(void* block, std::align_val_t) noexcept { release(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept { release(block); }
