#include "passes/analysis/interior.h"

#include <algorithm>
#include <optional>

#include "compiler/ir/positions.h"
#include "passes/analysis/open_sizes.h"

// The formula is rebuilt from the leaves up. A test that guards a load is taken to hold. A minimum, a maximum or a
// remainder of the axis's index is taken to go the way that it goes in the middle of the axis. Each such assumption is
// a slack that must not be negative. If the slack is linear in the index, it bounds the interior from one side;
// otherwise the part stays as it is. The estimates only choose among assumptions, so the result is right for all sizes.

namespace onnxc::passes {
namespace {

using ir::Expr;

/// `dim` with each index at that share of its extent.
double estimate_at(const Dim& dim, double share) {
  return estimate(dim, [&](const Atom& atom) {
    const double value = atom.kind == Atom::Kind::index
                             ? share * high_estimate(atom.left)
                             : high_estimate(Dim::symbol(atom.name, atom.range, atom.typical));
    return static_cast<int64_t>(std::min(value, static_cast<double>(largest_dimension)));
  });
}

bool reads_memory(const Expr& expr) {
  bool found = false;
  for_each_part(expr, [&](const Expr& part) { found = found || part.kind() == Expr::Kind::load; });
  return found;
}

class InteriorFinder {
 public:
  explicit InteriorFinder(int64_t axis) : axis_(axis) {}

  Interior find(const Expr& element) {
    Interior interior;
    interior.element = transform(element, [&](const Expr& part) -> std::optional<Expr> {
      if (!part.depends_on(axis_)) return std::nullopt;
      if (part.kind() == Expr::Kind::dim) return Expr(linearized(part.dim()));
      return part.is(ir::ScalarOp::select) ? unguarded(part) : std::nullopt;
    });
    for (const auto& [stride, rest] : bounds_) {
      if (stride > 0) interior.begins.push_back(ceil_div(-rest, stride));
      if (stride < 0) interior.ends.push_back(floor_div(rest, -stride) + 1);
      if (stride == 0) interior.slacks.push_back(rest);
    }
    if (bounds_.empty()) interior.element = element;
    return interior;
  }

 private:
  /// `stride * index + rest` is not negative.
  struct Bound {
    int64_t stride;
    Dim rest;
  };

  [[nodiscard]] bool is_inner(const Atom& atom) const { return atom.index_mask >> (axis_ + 1) != 0; }

  /// The least value over the inner indices, or less.
  [[nodiscard]] std::optional<Dim> least_of(const Dim& dim) const {
    Dim sum = dim.offset();
    for (const Term& term : dim.terms()) {
      const bool varies = std::ranges::any_of(term.factors, [&](const auto& atom) { return is_inner(*atom); });
      Dim product = term.coefficient;
      for (const auto& atom : term.factors) {
        if (varies && atom->range.min < 0) return std::nullopt;
        if (!is_inner(*atom)) {
          product = product * Dim::of(atom);
        } else if (atom->kind == Atom::Kind::index && atom->left.index_mask() == 0) {
          product = product * (term.coefficient > 0 ? 0 : atom->left - 1);
        } else {
          return std::nullopt;
        }
      }
      sum = sum + product;
    }
    return sum;
  }

  /// Narrows the interior to where `slack` is not negative, if that can be done.
  bool assume(const Dim& slack) {
    const std::optional<Dim> least = least_of(slack);
    if (!least || least->range().max < 0) return false;
    const std::optional<Dim> stride = stride_along(*least, axis_);
    if (!stride || !stride->is_constant()) return false;
    const Bound bound{stride->value(), substitute(*least, ir::index_to(axis_, 0))};
    for (Bound& known : bounds_) {
      const Dim difference = bound.rest - known.rest;
      if (known.stride != bound.stride || !difference.is_constant()) continue;
      if (difference.value() < 0) known = bound;
      return true;
    }
    bounds_.push_back(bound);
    return true;
  }

  Dim linearized(const Dim& dim) {
    if ((dim.index_mask() & index_bit(axis_)) == 0) return dim;
    Dim sum = dim.offset();
    for (const Term& term : dim.terms()) {
      Dim product = term.coefficient;
      for (const auto& atom : term.factors) {
        const bool stays = atom->kind == Atom::Kind::index || (atom->index_mask & index_bit(axis_)) == 0;
        product =
            product * (stays ? Dim::of(atom) : linearized(atom->kind, linearized(atom->left), linearized(atom->right)));
      }
      sum = sum + product;
    }
    return sum;
  }

  Dim linearized(Atom::Kind kind, const Dim& left, const Dim& right) {
    if (kind == Atom::Kind::floor_div) return floor_div(left, right);
    if (kind == Atom::Kind::mod) {
      // A remainder that wraps around many times has no interior to speak of.
      const auto is_digit_at = [&](double share) {
        return estimate_at(left, share) >= 0 && estimate_at(right - left, share) > 0;
      };
      const bool is_digit = is_digit_at(0.4) && is_digit_at(0.6) && assume(left) && assume(right - 1 - left);
      return is_digit ? left : mod(left, right);
    }
    const bool ascending = estimate_at(right - left, 0.5) >= 0;
    if (assume(ascending ? right - left : left - right)) return ascending == (kind == Atom::Kind::min) ? left : right;
    return kind == Atom::Kind::min ? min(left, right) : max(left, right);
  }

  std::optional<Expr> unguarded(const Expr& choice) {
    if (choice.argument(2).index_mask() != 0 || !reads_memory(choice.argument(1))) return std::nullopt;
    Expr remaining = Expr::constant(ElementType::boolean, 1);
    bool changed = false;
    for (const Expr& condition : conjuncts_of(choice.argument(0))) {
      const std::optional<Dim> slack = slack_of(condition);
      if (slack && assume(*slack)) {
        changed = true;
      } else {
        remaining = remaining && condition;
      }
    }
    return changed ? std::optional(select(remaining, choice.argument(1), choice.argument(2))) : std::nullopt;
  }

  int64_t axis_;
  std::vector<Bound> bounds_;
};

}  // namespace

double Interior::likely_length(const Dim& extent) const {
  double first = 0;
  double last = high_estimate(extent);
  for (const Dim& begin : begins) first = std::max(first, estimate_at(begin, 0.5));
  for (const Dim& end : ends) last = std::min(last, estimate_at(end, 0.5));
  return last - first;
}

Interior find_interior(const Expr& element, int64_t axis) { return InteriorFinder(axis).find(element); }

}  // namespace onnxc::passes
