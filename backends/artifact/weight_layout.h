#pragma once

#include <unordered_map>
#include <vector>

#include "compiler/ir/module.h"
#include "compiler/support/output_file.h"

namespace onnxc::backends {

/// Offsets of the initializer's results and of constants, in one block. They are all known before any weight is.
class WeightLayout {
 public:
  explicit WeightLayout(const ir::Module& module);

  [[nodiscard]] int64_t offset_of_result(int64_t position) const { return results_.at(position).offset; }
  /// Equal constants share their bytes.
  int64_t add_constant(const Tensor& tensor);
  [[nodiscard]] int64_t bytes() const { return bytes_; }

  /// Evaluates the initializer, and writes each weight as soon as it is ready. The block begins at `start` in `file`.
  void write(const OutputFile& file, int64_t start, int jobs) const;

 private:
  struct Result {
    int64_t offset;
    bool is_first_use;
  };
  struct TensorHash {
    size_t operator()(const Tensor& tensor) const { return tensor.hash(); }
  };

  int64_t reserve(int64_t bytes);

  const ir::Module& module_;
  std::vector<Result> results_;
  std::unordered_map<Tensor, int64_t, TensorHash> constants_;
  int64_t bytes_ = 0;
};

}  // namespace onnxc::backends
