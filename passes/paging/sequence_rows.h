#pragma once

#include "compiler/ir/module.h"
#include "passes/paging/paging.h"
#include "passes/paging/sequence_formulas.h"

namespace onnxc::passes {

/// Where the values of one sequence lie in a function that runs several.
///
/// A tensor gains a first axis, with a row for each sequence. An axis whose size follows the past length is *ragged*:
/// it is padded to a size that serves all rows, and the padding may hold anything.
///
/// A cache becomes a pool [pages, outer, page size, inner], where `inner` is the last of its other axes and `outer`
/// is the rest. Position j of a row is in the page `table[row][j / page size]`, at the same place in every pool.
///
/// The functions that give places work in the terms of the single sequence: its loop indices, its past length, and a
/// stand-in for its row. lifted() then turns a formula of those into one of the function.
class SequenceRows {
 public:
  SequenceRows(ir::Function& function, const Paging& paging, SequenceSizes sizes);

  [[nodiscard]] const Dim& count() const { return count_; }
  [[nodiscard]] ir::Type pool_type(const PagedCache& cache) const;
  /// Adds the parameters that the runtime fills in for each run: the page table, and i64 [rows, new] positions.
  ir::Values add_tables();

  /// Without the axis of the rows.
  Dim padded(const Dim& size);
  /// With it.
  Shape padded(const Shape& shape);
  /// The greatest value that `size` has in any row.
  Dim largest(const Dim& size);

  /// Of the element at `index`, or at a row-major `position`, of a tensor of `shape`.
  Dim place(const Shape& shape, const std::vector<Dim>& index);
  ir::Expr place(const Shape& shape, const ir::Expr& position);
  ir::Expr place_in_pool(ir::Formula& formula, const PagedCache& cache, std::vector<Dim> index) const;

  /// A formula over the indices of `shape`, as one over those of the padded shape. It is valid outside the padding.
  ir::Expr lifted(ir::Formula& formula, const ir::Expr& element, const Shape& shape);
  /// Whether the indices of the padded shape are outside the padding.
  ir::Expr is_inside(ir::Formula& formula, const Shape& shape);

 private:
  class PastReader;

  ir::Function& function_;
  int64_t page_size_;
  SequenceSizes sizes_;
  Dim count_;
  Dim table_width_;
  Dim pool_pages_;
  Dim row_;
  ir::Value table_;
  ir::Value positions_;
  std::unordered_map<Dim, Dim, DimHash> largest_;
};

}  // namespace onnxc::passes
