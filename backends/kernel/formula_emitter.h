#pragma once

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "backends/kernel/frame.h"

namespace onnxc::kernel {

/// Elements that lie up to this far apart are loaded as whole vectors and shuffled. That takes a shuffle for each step
/// of the stride, so beyond it single loads are as fast.
inline int64_t longest_shuffled_stride(int64_t lanes) { return std::max<int64_t>(4, lanes / 2); }

/// Turns formulas into code. The caller makes the loops and binds the indices. At most one index runs over the lanes of
/// a vector; what does not depend on it stays scalar. No part is computed twice while its indices stay bound.
class FormulaEmitter {
 public:
  using Body = std::function<void()>;

  /// Formulas read the operands of the frame's node. `lanes` is the width of a register in f32 elements.
  FormulaEmitter(Frame& frame, int64_t lanes);

  /// Makes f32 elements at `pointer` one more operand, or moves that operand, and returns its number.
  int64_t set_extra_operand(const Value& pointer);

  /// Runs `body` with indices `first`, `first + 1`, ... bound to scalars.
  void with_indices(int64_t first, const Values& values, const Body& body);
  /// Runs `body` with `index` bound to the `lanes` values from `first` on.
  void with_vector(int64_t index, const Value& first, int64_t lanes, const Value& mask, const Body& body);
  /// Binds `index` to each stretch of the `count` values from `start` on, whose first value `body` is given: as many
  /// of `widest` lanes as fit, then single registers, then a masked one. The count must leave the same remainder by
  /// `widest` as `extent` does, or none. With `widest` 1 it is a scalar loop.
  void for_each_vector(int64_t index, const Value& start, const Value& count, const Dim& extent, int64_t widest,
                       const std::function<void(Value)>& body);
  void for_each_vector(int64_t index, const Dim& extent, int64_t widest, const std::function<void(Value)>& body) {
    for_each_vector(index, 0, frame_.size(extent), extent, widest, body);
  }

  /// Computes, ahead of the loops that follow, the parts of `expr` whose indices are bound already.
  void hoist(const ir::Expr& expr);
  Value emit(const ir::Expr& expr);
  /// Gives `expr` a value for as long as the current indices stay bound.
  void define(const ir::Expr& expr, const Value& value) { computed_.back()[expr] = value; }
  /// Stores the current lanes of `expr` from `position` on. Elements must be whole bytes.
  void store(const Value& pointer, const Value& position, const ir::Expr& expr);

  /// Stores the lanes of `elements` in turn: the first lane of each, then the second. All lanes must be active.
  void store_interleaved(const Value& pointer, const Value& position, const std::vector<ir::Expr>& elements);
  /// Emits `reduction`, and stores each of its terms at `position`, which depends on its index. The position must be
  /// contiguous along the current vector, if there is one.
  void emit_keeping_terms(const ir::Expr& reduction, const Value& pointer, const Dim& position);
  /// The value in the first lane, as a scalar.
  Value first_lane(const Dim& dim) { return emit_dim(dim, true); }

  /// The width of the current stretch, and its mask, which is empty if all lanes are active.
  [[nodiscard]] int64_t lanes() const { return state_.lanes; }
  [[nodiscard]] const Value& mask() const { return state_.mask; }

 private:
  struct State {
    std::map<int64_t, Value> indices;
    int64_t vector_index = -1;
    int64_t lanes = 1;
    Value mask;
  };

  struct KeptTerms {
    ir::Expr reduction;
    Value pointer;
    Dim position;
  };

  void scoped(State state, const Body& body);
  [[nodiscard]] bool varies(uint64_t index_mask) const;
  [[nodiscard]] const Value* find(const ir::Expr& expr) const;
  /// Whether `expr` can be computed though no select has chosen it.
  bool is_harmless(const ir::Expr& expr);
  void hoist(const ir::Expr& expr, uint64_t unbound, std::unordered_set<const void*>& seen);

  Value emit_new(const ir::Expr& expr);
  /// With `first_lane`, only the value in the first lane, as a scalar.
  Value emit_dim(const Dim& dim, bool first_lane = false);
  Value emit_atom(const Atom& atom, bool first_lane);
  /// These two work in 32 bits, and give nothing where that does not apply.
  Value emit_index_comparison(const ir::Expr& comparison);
  Value emit_index_cast(const ir::Expr& cast);
  Value emit_load(const ir::Expr& load);
  Value load_stored(Base base, const Value& pointer, const ir::Expr& position);
  /// Consecutive elements, for the lanes of `mask`.
  Value load_run(Type type, const Value& address, const Value& mask);
  Value load_by_shuffles(Type type, const Value& address, int64_t stride);
  [[nodiscard]] bool has_masked_loads(Base base) const;
  /// Whether a side of a select is best evaluated under a mask that may be empty, with no branch around it.
  bool needs_no_branch(const ir::Expr& side);
  Value emit_select(const ir::Expr& choice);
  Value emit_checked(const ir::Expr& checked);
  Value emit_reduction(const ir::Expr& reduction);
  /// These take `count` steps from `first` on.
  Value reduce_in_order(const ir::Expr& reduction, const Value& first, const Value& count);
  Value reduce_across_lanes(const ir::Expr& reduction, const Value& first, const Value& count);
  Value accumulate(const ir::Expr& reduction, const Value& total);

  Frame& frame_;
  Builder& builder_;
  int64_t register_lanes_;
  Value extra_operand_;
  KeptTerms kept_;
  State state_;
  std::vector<std::unordered_map<ir::Expr, Value, ir::ExprHash>> computed_{1};
  std::unordered_map<ir::Expr, bool, ir::ExprHash> harmless_;
};

}  // namespace onnxc::kernel
