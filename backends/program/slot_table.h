#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "backends/runtime/core/program.h"
#include "passes/plan/memory_plan.h"

namespace onnxc::backends {

using runtime::Slot;

/// The integers of a program: each distinct size, offset and scalar is worked out once, in a slot of its own.
/// A slot *varies* if it can change during a run. The others change only with the inputs' shapes.
class SlotTable {
 public:
  using Op = runtime::SlotOperation::Op;

  explicit SlotTable(const passes::MemoryPlan& plan) : plan_(plan) { constant(0); }

  static constexpr Slot zero = 0;
  Slot constant(int64_t value);
  /// A slot that steps assign.
  Slot variable() { return add_slot({.varies = true}, 0); }
  Slot of(const Dim& dim);
  Slot apply(Op op, Slot left, Slot right);
  Slot add(Slot left, Slot right) { return apply(Op::add, left, right); }
  Slot max(Slot left, Slot right) { return apply(Op::max, left, right); }
  /// The value, or zero if it is negative, as a size in a branch that is not taken may be.
  Slot size(const Dim& dim) { return dim.range().min >= 0 ? of(dim) : max(of(dim), zero); }

  [[nodiscard]] bool varies(Slot slot) const { return facts_[slot].varies; }
  [[nodiscard]] std::optional<int64_t> constant_value(Slot slot) const;
  /// Appends the positions in varying_operations() of what `slot` needs and `needed` lacks, operands first.
  void collect_varying(Slot slot, std::vector<uint32_t>& needed) const;

  [[nodiscard]] const std::vector<int64_t>& initial_values() const { return initial_values_; }
  [[nodiscard]] const std::vector<runtime::SlotOperation>& shape_operations() const { return shape_operations_; }
  [[nodiscard]] const std::vector<runtime::SlotOperation>& varying_operations() const { return varying_operations_; }

 private:
  struct Facts {
    bool is_constant = false;
    bool varies = false;
    std::optional<uint32_t> varying_operation;
  };

  Slot add_slot(const Facts& facts, int64_t initial_value);
  Slot of(const Atom& atom);
  std::optional<Slot> simplify(Op op, Slot left, Slot right);

  const passes::MemoryPlan& plan_;
  std::vector<Facts> facts_;
  std::vector<int64_t> initial_values_;
  std::vector<runtime::SlotOperation> shape_operations_;
  std::vector<runtime::SlotOperation> varying_operations_;
  std::unordered_map<int64_t, Slot> constants_;
  std::unordered_map<std::string, Slot> symbols_;
  std::unordered_map<Dim, Slot, DimHash> dims_;
  std::map<std::tuple<Op, Slot, Slot>, Slot> operations_;
};

}  // namespace onnxc::backends
