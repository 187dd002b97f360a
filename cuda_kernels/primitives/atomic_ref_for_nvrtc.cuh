// The part of cuda::atomic_ref that atomic.cuh needs, on the compiler's own atomics. NVRTC runs
// where the Toolkit's headers, libcu++ among them, are not installed.
#pragma once

namespace cuda {

enum thread_scope {
  thread_scope_device = __NV_THREAD_SCOPE_DEVICE,
  thread_scope_system = __NV_THREAD_SCOPE_SYSTEM
};

// The compiler wants each order as a constant, so each has a type.
template <int kOrder>
struct Order {};

inline constexpr Order<__NV_ATOMIC_RELAXED> memory_order_relaxed;
inline constexpr Order<__NV_ATOMIC_ACQUIRE> memory_order_acquire;
inline constexpr Order<__NV_ATOMIC_RELEASE> memory_order_release;
inline constexpr Order<__NV_ATOMIC_ACQ_REL> memory_order_acq_rel;

template <typename T, int kScope>
class atomic_ref {
 public:
  explicit atomic_ref(T& word) : word_(&word) {}

  template <int kOrder>
  T load(Order<kOrder>) const {
    return __nv_atomic_load_n(word_, kOrder, kScope);
  }

  template <int kOrder>
  void store(T value, Order<kOrder>) const {
    __nv_atomic_store_n(word_, value, kOrder, kScope);
  }

  template <int kOrder>
  T exchange(T value, Order<kOrder>) const {
    return __nv_atomic_exchange_n(word_, value, kOrder, kScope);
  }

  template <int kOrder>
  T fetch_add(T value, Order<kOrder>) const {
    return __nv_atomic_fetch_add(word_, value, kOrder, kScope);
  }

 private:
  T* word_;
};

}  // namespace cuda
