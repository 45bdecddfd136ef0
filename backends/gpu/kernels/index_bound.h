#pragma once

#include <utility>
#include <vector>

#include "compiler/ir/expr.h"

// An open size may be as large as 2^48, so nothing proves that a kernel's indices fit in 32 bits. Instead the host
// works out a bound on them in each run, and launches a kernel with 64-bit indices only if the bound is too large.

namespace onnxc::backends::gpu {

/// Half of what 32 bits hold, which leaves room for the threads and the tiles that overhang a tensor.
inline constexpr int64_t largest_small_index = int64_t{1} << 30;

/// Whether a number in this range is taken for a size, rather than for data such as the bits of a float.
bool counts_as_size(const Range& range);

/// A polynomial in the sizes that is at least as large as every number that it has been shown, and every partial result
/// on the way to one. It keeps the largest coefficient of each monomial, so it stays short.
class IndexBound {
 public:
  void cover(const Dim& dim);
  /// All the integers in a formula that depend on no data.
  void cover(const ir::Expr& formula);

  /// 1 in the runs in which it is small, else 0.
  [[nodiscard]] Dim is_small() const;

 private:
  Dim magnitude_of(const Dim& dim);
  Dim magnitude_of(const std::shared_ptr<const Atom>& atom);
  Dim raised_to(const Dim& magnitude);

  /// In the order in which they came, so that equal kernels get equal bounds.
  std::vector<std::pair<Dim, int64_t>> monomials_;
  int64_t offset_ = 0;
  bool overflowed_ = false;
};

}  // namespace onnxc::backends::gpu
