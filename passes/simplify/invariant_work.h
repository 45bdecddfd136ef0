#pragma once

#include <unordered_set>

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// What stays the same over several runs of a function.
struct Invariants {
  std::vector<bool> parameters;
  /// All other symbols stay the same.
  std::vector<Dim> changing_symbols;

  /// Whether an operation mentions none of those.
  [[nodiscard]] bool hold_for(const ir::Operation& operation) const;
};

/// For the trips of a loop.
Invariants invariants_of(const ir::Loop& loop);

/// The part of a function that gives the same values in each of those runs, copied into a function of its own.
class InvariantWork {
 public:
  /// `stays` picks the values that are cheaper to work out from their operands where `reader` needs them than to pass.
  /// The reader of a result is null.
  using Stays = std::function<bool(ir::Value value, const ir::Node* reader)>;
  InvariantWork(ir::Function& function, const Invariants& invariants, Stays stays);

  /// Whether the rest of the function needs nothing from it.
  [[nodiscard]] bool empty() const { return handed_over_.empty(); }
  /// Gives the values that the rest needs.
  [[nodiscard]] ir::Function& copy() const { return copy_; }
  /// Those of the original function's arguments that the copy takes.
  [[nodiscard]] ir::Values arguments_among(std::span<const ir::Value> arguments) const;
  /// Makes the original function take the results of the copy as more parameters. Its callers must then pass them.
  void remove_from_original();

 private:
  using ValueSet = std::unordered_set<ir::Value, ir::ValueHash>;

  [[nodiscard]] ir::Values copies_of(ir::Values values) const;
  void add(const ir::Node& node);
  void hand_over(ir::Values values, const ir::Node* reader);

  ir::Function& original_;
  ir::Function& copy_;
  Stays stays_;
  std::vector<size_t> taken_;
  ir::ValueMap<ir::Value> copies_;
  ValueSet from_arguments_;
  ir::Values handed_over_;
  ValueSet is_handed_over_;
};

}  // namespace onnxc::passes
