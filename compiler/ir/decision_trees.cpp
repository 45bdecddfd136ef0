#include "compiler/ir/decision_trees.h"

#include <algorithm>

#include "compiler/ir/formula.h"
#include "compiler/support/error.h"

namespace onnxc::ir::trees {
namespace {

/// A formula of this many steps is about as long as fusion lets one grow.
constexpr int64_t steps_per_formula = 8;

Expr read_field(Formula& formula, const Values& operands, const Expr& node, int64_t field) {
  return formula.read_flat(operands[nodes], node + Expr(Dim(int64_t{field})));
}

}  // namespace

Type type_of(const DecisionTrees& op, std::span<const Type* const> operands) {
  if (operands.size() != 4) fail("decision trees take 4 operands, not {}", operands.size());
  const Type &rows = *operands[keys], &trees = *operands[roots], &weights = *operands[votes];
  const bool is_wide = rows.element == ElementType::u64;
  const bool fits = (is_wide || rows.element == ElementType::u32) && rows.rank() == 2 && rows.shape[1].is_constant() &&
                    operands[nodes]->element == rows.element && trees.element == ElementType::i32 &&
                    trees.rank() == 3 && trees.shape[2] == 2 && static_sizes(trees.shape) &&
                    weights.element == (is_wide ? ElementType::f64 : ElementType::f32) && weights.rank() == 2 &&
                    static_sizes(weights.shape) && op.depth >= 0 && op.usual_depth >= 0;
  if (!fits) fail("the operands are no tables of decision trees");
  return {weights.element, {rows.shape[0], trees.shape[0], weights.shape[1]}};
}

Value as_formulas(const DecisionTrees& op, const Values& operands) {
  Function& function = operands[keys].function();
  const Shape walks{operands[keys].dim(0), operands[roots].dim(0), operands[roots].dim(1)};
  Value reached;
  const auto place = [&](Formula& formula, const Dim& tree) {
    return cast(reached ? formula.read(reached, {formula.index(0), formula.index(1), tree})
                        : formula.read(operands[roots], {formula.index(1), tree, 0}),
                ElementType::i64);
  };
  for (int64_t done = 0; done < op.depth; done += steps_per_formula) {
    Formula formula(function, walks);
    Expr node = place(formula, formula.index(2));
    for (int64_t step = done; step < std::min(done + steps_per_formula, op.depth); ++step) {
      const Expr key = formula.read_at(operands[keys], {formula.index(0), read_field(formula, operands, node, column)});
      const Expr second = less(read_field(formula, operands, node, threshold), key);
      node = cast(read_field(formula, operands, node, children), ElementType::i64) + cast(second, ElementType::i64);
    }
    reached = formula.finish(cast(node, ElementType::i32));
  }
  Formula formula(function, {walks[0], walks[1], operands[votes].dim(1)});
  return formula.finish(Expr::reduce(op.combine, walks[2], [&](const Dim& tree) {
    const Expr row = read_field(formula, operands, place(formula, tree), vote_row);
    return formula.read_at(operands[votes], {row, formula.index(2)});
  }));
}

}  // namespace onnxc::ir::trees
