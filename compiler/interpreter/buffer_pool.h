#pragma once

#include <memory>
#include <vector>

#include "compiler/support/tensor.h"

namespace onnxc::interpreter {

/// Makes tensors, and uses the memory of large dead ones again: the page faults of a fresh buffer cost more than
/// filling it. Threads may share a pool, and tensors may outlive it.
class BufferPool {
 public:
  BufferPool();

  [[nodiscard]] Tensor uninitialized(ElementType type, std::vector<int64_t> shape) const;

 private:
  struct Spares;
  std::shared_ptr<Spares> spares_;
};

}  // namespace onnxc::interpreter
