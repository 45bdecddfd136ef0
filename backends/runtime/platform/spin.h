#pragma once

#include "backends/runtime/platform/system.h"

namespace onnxc::runtime {

/// Tells the CPU that this thread waits in a loop. WebAssembly has no way to.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// False if the time ran out first.
template <class Condition>
bool spin_until(const Condition& condition, int64_t nanoseconds = INT64_MAX) {
  constexpr int spins_between_clock_readings = 64;
  // After this long a waiting thread offers its CPU to others, in case there are more threads than CPUs.
  constexpr int64_t nanoseconds_before_yielding = 20'000;
  for (int64_t start = 0;;) {
    for (int spin = 0; spin < spins_between_clock_readings; ++spin) {
      if (condition()) return true;
      relax();
    }
    const int64_t now = now_in_nanoseconds();
    if (start == 0) start = now;
    if (now - start > nanoseconds) return false;
    if (now - start > nanoseconds_before_yielding) yield_cpu();
  }
}

/// Holds `flag` for as long as it lives, which must be brief: others spin, since a page's main thread may not sleep.
class SpinLock {
 public:
  explicit SpinLock(bool& flag) : flag_(flag) {
    spin_until([&flag] { return !__atomic_test_and_set(&flag, __ATOMIC_ACQUIRE); });
  }
  SpinLock(const SpinLock&) = delete;
  SpinLock& operator=(const SpinLock&) = delete;
  ~SpinLock() { __atomic_clear(&flag_, __ATOMIC_RELEASE); }

 private:
  bool& flag_;
};

}  // namespace onnxc::runtime
