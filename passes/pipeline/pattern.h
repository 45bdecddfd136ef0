#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "compiler/ir/function.h"

// Patterns that are written like the graph that they match:
//
//   const Pattern x = any();
//   const Pattern powers = exp(sub(x, reduce_max(x)));
//   if (const auto found = match(value, div(powers, reduce_sum(powers)))) use((*found)[x]);
//
// A pattern stands for one value, so one that is used twice must meet the same value twice. Making a pattern costs
// more than matching it, so make it once, outside the rule.

namespace onnxc::passes::pattern {

struct Part;
using Pattern = std::shared_ptr<const Part>;

/// The values that the parts of a pattern met.
class Match {
 public:
  /// Empty for a part of an alternative that was not taken.
  ir::Value operator[](const Pattern& part) const;

 private:
  friend class Search;
  std::vector<std::pair<const Part*, ir::Value>> values_;
};

/// The first way in which `value` fits, with alternatives tried in order.
std::optional<Match> match(ir::Value value, const Pattern& pattern);

Pattern any();
/// A constant whose elements are all equal; or all `value`.
Pattern number();
Pattern number(double value);
Pattern one_of(Pattern first, Pattern second);
/// For what no fixed graph spells: a value that `step` takes to one that fits `inner`. It gives an empty value to
/// refuse.
Pattern through(std::function<ir::Value(ir::Value)> step, Pattern inner);

/// The operands of `add` and `mul` match in either order.
Pattern map(ir::ScalarOp op, std::vector<Pattern> operands);
inline Pattern add(const Pattern& a, const Pattern& b) { return map(ir::ScalarOp::add, {a, b}); }
inline Pattern sub(const Pattern& a, const Pattern& b) { return map(ir::ScalarOp::sub, {a, b}); }
inline Pattern mul(const Pattern& a, const Pattern& b) { return map(ir::ScalarOp::mul, {a, b}); }
inline Pattern div(const Pattern& a, const Pattern& b) { return map(ir::ScalarOp::div, {a, b}); }
inline Pattern pow(const Pattern& x, double exponent) { return map(ir::ScalarOp::pow, {x, number(exponent)}); }
inline Pattern exp(const Pattern& x) { return map(ir::ScalarOp::exp, {x}); }
inline Pattern sqrt(const Pattern& x) { return map(ir::ScalarOp::sqrt, {x}); }
inline Pattern is_nan(const Pattern& x) { return map(ir::ScalarOp::is_nan, {x}); }
inline Pattern select(const Pattern& condition, const Pattern& if_true, const Pattern& if_false) {
  return map(ir::ScalarOp::select, {condition, if_true, if_false});
}

/// Along any axes.
Pattern reduce(ir::ReduceKind kind, Pattern x);
inline Pattern reduce_max(const Pattern& x) { return reduce(ir::ReduceKind::max, x); }
inline Pattern reduce_sum(const Pattern& x) { return reduce(ir::ReduceKind::sum, x); }

}  // namespace onnxc::passes::pattern
