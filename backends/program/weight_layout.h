#pragma once

#include <unordered_map>
#include <vector>

#include "backends/program/digest.h"
#include "backends/program/output.h"
#include "compiler/ir/module.h"

namespace onnxc::backends {

/// Linux can map a file with huge pages where its offsets and addresses agree modulo this.
inline constexpr int64_t huge_page = 2 << 20;

/// Offsets of the initializers' results and of constants, in one block. They are all known before any weight is.
/// What several modules compute alike is stored once.
class WeightLayout {
 public:
  struct Written {
    /// Of the weights and their places, if that was asked for.
    Digest digest{};
    std::vector<std::string> warnings;
  };

  explicit WeightLayout(std::span<const ir::Module* const> modules);

  [[nodiscard]] int64_t offset_of_result(const ir::Module& module, int64_t position) const {
    return offsets_.at(&module).at(position);
  }
  /// Equal constants share their bytes.
  int64_t add_constant(const Tensor& tensor);
  [[nodiscard]] int64_t bytes() const { return bytes_; }

  /// Evaluates the initializers, and writes each weight as soon as it is ready. The block begins at `start` in `file`.
  [[nodiscard]] Written write(Output& file, int64_t start, int jobs, bool with_digest) const;

 private:
  struct TensorHash {
    size_t operator()(const Tensor& tensor) const { return tensor.hash(); }
  };

  int64_t reserve(int64_t bytes);

  /// Has the work of all the initializers, with the pieces of each distinct weight as its results.
  ir::Module merged_;
  std::vector<int64_t> merged_offsets_;
  std::unordered_map<const ir::Module*, std::vector<int64_t>> offsets_;
  std::unordered_map<Tensor, int64_t, TensorHash> constants_;
  int64_t bytes_ = 0;
};

}  // namespace onnxc::backends
