#pragma once

#include "backends/runtime/platform/system.h"

namespace onnxc::runtime {

/// What a session's random numbers follow from: a seed, and the number of the run.
class RandomSeed {
 public:
  void set(uint64_t seed, uint64_t next_run) {
    seed_ = seed;
    next_run_ = next_run;
    differs_by_process_ = false;
  }

  /// Takes a seed that no other session has, nor this one in the child after a fork.
  void set_arbitrary() {
    seed_ = mixed(now_in_nanoseconds()) + reinterpret_cast<uintptr_t>(this);
    differs_by_process_ = true;
  }

  void begin_run() { run_ = next_run_++; }

  /// Writes an ir::RunKey. That of run 0 under seed 0 is all zeros, which is what the interpreter has.
  void write_key(char* target) const {
    const uint64_t seed = differs_by_process_ ? seed_ + mixed(process_id()) : seed_;
    const uint64_t key[] = {mixed(mixed(seed) + run_), run_};
    __builtin_memcpy(target, key, sizeof key);
  }

 private:
  /// SplitMix64's finalizer.
  static uint64_t mixed(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  uint64_t seed_ = 0;
  uint64_t run_ = 0;
  uint64_t next_run_ = 0;
  bool differs_by_process_ = false;
};

}  // namespace onnxc::runtime
