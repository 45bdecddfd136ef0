#pragma once

#include "compiler/ir/formula.h"

namespace onnxc::passes {

/// The sizes of one run of one sequence.
struct SequenceSizes {
  /// A symbol.
  Dim past;
  Dim added;
  int64_t capacity = 0;

  [[nodiscard]] Dim total() const { return past + added; }
  [[nodiscard]] bool follows_past(const Dim& size) const;
  [[nodiscard]] bool follows_past(const Shape& shape) const;
  [[nodiscard]] bool follows_past(const ir::Operation& operation) const;

  /// Simplifies a size, a formula or an operation by the fact that the total is within the capacity. The range of a
  /// symbol cannot say that of a sum, so the total is a symbol for a moment.
  template <class T>
  [[nodiscard]] T within_capacity(const T& item) const {
    const Dim whole = Dim::symbol("past and new positions", {0, capacity});
    return substitute(substitute(item, replacing(past, whole - added)), replacing(whole, total()));
  }

  static Substitution replacing(const Dim& symbol, const Dim& value);
};

/// Whether each element of `value` is a formula over a few elements of its operands.
bool is_pointwise(ir::Value value);

/// Writes values as formulas over those further back. It adds nodes to their function, which a sweep removes. The
/// module's folder must be off, and the function must not be swept while this lives.
class SequenceFormulas {
 public:
  using Predicate = std::function<bool(ir::Value)>;

  /// `element` reads the operands of `formula`.
  struct Expansion {
    ir::Formula formula;
    ir::Expr element;
  };

  explicit SequenceFormulas(SequenceSizes sizes) : sizes_(std::move(sizes)) {}

  /// Whether `value` holds integers or booleans that follow from sizes alone, as positions and masks do.
  bool is_closed(ir::Value value);
  /// Puts their formulas in the place of the loads from closed values, and from those that `inlines` accepts.
  Expansion expand(Expansion expansion, const Predicate& inlines = {});
  /// The element of `value` at `index`, expanded. Unless it is to be inlined, that is one load.
  Expansion element_at(ir::Value value, const std::vector<Dim>& index, const Predicate& inlines = {});
  /// The element as a size, if it is closed and comes to one. A boolean is 0 or 1.
  std::optional<Dim> size_at(ir::Value value, const std::vector<Dim>& index);

  /// The formula of the node that makes `value`, over the indices of its shape. Nothing if it takes an algorithm.
  static std::optional<Expansion> definition(ir::Value value);

 private:
  SequenceSizes sizes_;
  ir::ValueMap<bool> closed_;
};

}  // namespace onnxc::passes
