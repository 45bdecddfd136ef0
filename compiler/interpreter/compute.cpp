#include "compiler/interpreter/compute.h"

#include <array>
#include <bit>
#include <map>

#include "compiler/interpreter/scalar_math.h"
#include "compiler/support/error.h"

namespace onnxc::interpreter {
namespace {

using ir::Expr;

/// Evaluates the parts of a formula on demand, and again only when an index that they depend on has changed.
class FormulaEvaluator {
 public:
  FormulaEvaluator(const Expr& element, std::span<const Tensor> operands, const Symbols& symbols)
      : operands_(operands), symbols_(symbols) {
    std::unordered_map<Expr, Part*, ir::ExprHash> known;
    root_ = &add(element, known);
  }

  void fill(Tensor& result, size_t axis = 0, int64_t row = 0) {
    if (axis == result.shape().size()) return result.set(row, value_of(*root_));
    const int64_t extent = result.shape()[axis];
    loop(static_cast<int64_t>(axis), extent, [&](int64_t i) { fill(result, axis + 1, row * extent + i); });
  }

 private:
  struct Part {
    Expr expr;
    uint64_t index_mask = 0;
    std::vector<Part*> arguments;
    Scalar value;
    int64_t evaluated_at = -1;
    /// Of a reduction that comes up again later: its totals, by the values of the indices that it depends on.
    std::map<std::vector<int64_t>, Scalar> totals;
  };

  struct Index {
    int64_t value = 0;
    int64_t changed_at = 0;
  };

  Part& add(const Expr& expr, std::unordered_map<Expr, Part*, ir::ExprHash>& known) {
    if (const auto found = known.find(expr); found != known.end()) return *found->second;
    auto part = std::make_unique<Part>(Part{.expr = expr, .index_mask = expr.index_mask()});
    for (const Expr& argument : expr.arguments()) part->arguments.push_back(&add(argument, known));
    known.emplace(expr, part.get());
    return *parts_.emplace_back(std::move(part));
  }

  template <class Body>
  void loop(int64_t number, int64_t extent, const Body& body) {
    Index& index = indices_.at(number);
    const int64_t outer_value = index.value;
    if (extent > 1) running_.push_back(number);
    for (int64_t i = 0; i < extent; ++i) {
      index = {i, ++clock_};
      body(i);
    }
    if (extent > 1) running_.pop_back();
    index = {outer_value, ++clock_};
  }

  [[nodiscard]] int64_t value_of(const Dim& dim) const {
    return evaluate(dim, [this](const Atom& atom) {
      return atom.kind == Atom::Kind::index ? indices_.at(atom.number).value : symbols_.value_of(atom);
    });
  }

  Scalar value_of(Part& part) {
    bool stale = part.evaluated_at < 0;
    for (uint64_t rest = part.index_mask; rest != 0 && !stale; rest &= rest - 1) {
      stale = indices_[std::countr_zero(rest)].changed_at > part.evaluated_at;
    }
    if (stale) {
      part.value = compute(part);
      part.evaluated_at = clock_;
    }
    return part.value;
  }

  Scalar compute(Part& part) {
    const Expr& expr = part.expr;
    switch (expr.kind()) {
      case Expr::Kind::constant:
        return expr.value();
      case Expr::Kind::dim:
        return Scalar::from_int(ElementType::i64, value_of(expr.dim()));
      case Expr::Kind::load:
        return operands_[expr.operand()].at(value_of(*part.arguments[0]).as_int());
      case Expr::Kind::apply:
        return apply(part);
      case Expr::Kind::reduce:
        return remembered_reduction(part);
      case Expr::Kind::checked:
        if (value_of(*part.arguments[0]).bits() == 0) fail("{}", expr.message());
        return value_of(*part.arguments[1]);
      case Expr::Kind::accumulator:
        break;
    }
    bug("a formula that is not an epilogue reads the accumulator");
  }

  Scalar apply(Part& part) {
    if (part.expr.op() == ir::ScalarOp::select) {
      return value_of(*part.arguments[value_of(*part.arguments[0]).bits() != 0 ? 1 : 2]);
    }
    const std::array arguments{value_of(*part.arguments.front()), value_of(*part.arguments.back())};
    return apply_op(part.expr.op(), std::span(arguments).first(part.arguments.size()), part.expr.type());
  }

  Scalar remembered_reduction(Part& part) {
    std::vector<int64_t> key;
    bool inside_other_loop = false;
    bool comes_again = false;
    for (const int64_t number : running_) {
      const bool depends = (part.index_mask & index_bit(number)) != 0;
      comes_again |= depends && inside_other_loop;
      inside_other_loop |= !depends;
    }
    if (!comes_again) return reduction(part);
    for (uint64_t rest = part.index_mask; rest != 0; rest &= rest - 1) {
      key.push_back(indices_[std::countr_zero(rest)].value);
    }
    if (const auto found = part.totals.find(key); found != part.totals.end()) return found->second;
    return part.totals.emplace(std::move(key), reduction(part)).first->second;
  }

  Scalar reduction(Part& part) {
    Accumulator accumulator(part.expr.reduce_kind(), part.arguments[0]->expr.type());
    loop(part.expr.bound_index(), value_of(part.expr.extent()),
         [&](int64_t) { accumulator.add(value_of(*part.arguments[0])); });
    return accumulator.total();
  }

  std::span<const Tensor> operands_;
  const Symbols& symbols_;
  std::vector<std::unique_ptr<Part>> parts_;
  Part* root_ = nullptr;
  std::array<Index, 64> indices_;
  /// The indices of the loops that are under way and have several trips, outermost first.
  std::vector<int64_t> running_;
  int64_t clock_ = 0;
};

}  // namespace

void evaluate_formula(const Expr& element, std::span<const Tensor> operands, const Symbols& symbols, Tensor& result) {
  if (result.size() > 0) FormulaEvaluator(element, operands, symbols).fill(result);
}

}  // namespace onnxc::interpreter
