#pragma once

#include "backends/gpu/kernels/thread_block.h"

namespace onnxc::backends::gpu {

/// The loads of some formulas, started long before the formulas are evaluated. A thread goes on until it first uses a
/// register that is being loaded, so nothing is converted meanwhile.
class EarlyLoads {
 public:
  /// Takes the loads that always happen and depend on one of the indices in `varying`. The formulas will be evaluated
  /// for vectors of `lanes` along `index`, which start at multiples of that.
  EarlyLoads(ThreadBlock& block, const std::vector<ir::Expr>& formulas, uint64_t varying, int64_t index, int64_t lanes);

  [[nodiscard]] bool empty() const { return loads_.empty(); }
  /// For both, all indices must be bound, to the same values.
  void start() const;
  /// Hands the values to the emitter.
  void finish() const;

 private:
  struct Load {
    ir::Expr expr;
    /// Small elements stay packed in words.
    bool in_words;
    Variable value;
  };

  ThreadBlock* block_;
  int64_t index_;
  int64_t lanes_;
  std::vector<Load> loads_;
};

/// Whether `load` reads neighbours along `index`, and a multiple of `alignment` elements where that index is 0.
bool reads_aligned_run(const ir::Expr& load, int64_t index, int64_t alignment);

}  // namespace onnxc::backends::gpu
