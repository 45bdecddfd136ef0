#pragma once

#include <array>
#include <memory>
#include <string_view>

#include "tests/backends/runtime/ptx/memory.h"

// Runs PTX without a GPU, as NVIDIA's "Parallel Thread Execution ISA" defines it.
//
// It is an interpreter that takes each instruction for all the lanes of a warp at once. Blocks run one after another,
// and a block's warps each run up to the next barrier. What hardware would forgive by luck is a Fault: an access that
// is misaligned or out of bounds, a race, a use of what `cp.async` has not delivered, a barrier or a warp instruction
// that some threads miss, and any instruction or modifier that is not known here. Registers, shared memory and local
// memory start as NaNs.

namespace onnxc::ptx {

struct Grid {
  std::array<uint32_t, 3> blocks{1, 1, 1};
  std::array<uint32_t, 3> threads{1, 1, 1};
  /// Dynamic shared memory.
  int64_t shared_bytes = 0;
};

struct Signature {
  std::vector<int64_t> parameter_bytes;
  int64_t most_threads = 1024;
  int64_t static_shared_bytes = 0;
};

class Module {
 public:
  explicit Module(std::string_view text);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// 80 for `.target sm_80`.
  [[nodiscard]] int architecture() const;
  [[nodiscard]] bool has_kernel(const std::string& name) const;
  /// The first call of these decodes the kernel.
  const Signature& signature(const std::string& name);
  /// Each argument is a word, whose low bytes count.
  void launch(const std::string& name, const Grid& grid, std::span<const int64_t> arguments, Memory& memory);

 private:
  struct Contents;
  std::unique_ptr<Contents> contents_;
};

}  // namespace onnxc::ptx
