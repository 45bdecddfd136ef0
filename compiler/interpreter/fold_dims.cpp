#include "compiler/interpreter/fold_dims.h"

#include <algorithm>
#include <numeric>

#include "compiler/interpreter/primitives.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"

namespace onnxc::interpreter {
namespace {

using ir::ScalarOp;
using Dims = std::vector<Dim>;

/// Formulas are worked through once per element, so only for results about as long as a shape.
constexpr int64_t largest_formula_result = 64;
constexpr int64_t largest_exponent = 4;

/// Whether arithmetic in `type` gives `value` without wrapping. Models keep sizes in 32 and 64 bits on the premise that
/// they fit; we share it, unless even small sizes break it, as in a hash.
bool fits(const Dim& value, ElementType type) {
  static constexpr int64_t small_size = 64;
  const Range range = value.range();
  if (type == ElementType::i64) return true;
  if (type == ElementType::u64) return range.min >= 0;
  if (type == ElementType::i32) {
    const double typical =
        estimate(value, [](const Atom& atom) { return std::clamp(small_size, atom.range.min, atom.range.max); });
    return typical >= Scalar::lowest(type).as_double() && typical <= Scalar::highest(type).as_double();
  }
  return range.min >= Scalar::lowest(type).as_int() && range.max <= Scalar::highest(type).as_int();
}

std::optional<Dim> truncated_quotient(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (provably_at_most(0, b)) {
    if (provably_at_most(0, a)) return floor_div(a, b);
    return floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
  }
  if (provably_at_most(b, 0)) return truncated_quotient(-a, -b);
  return std::nullopt;
}

std::optional<Dim> small_power(const Dim& base, const Dim& exponent) {
  if (!exponent.is_constant() || exponent.value() < 0 || exponent.value() > largest_exponent) return std::nullopt;
  return product(Dims(exponent.value(), base));
}

std::optional<Dim> apply_to_conditions(ScalarOp op, const Dim& a, const Dim& b) {
  if (op == ScalarOp::bit_not) return 1 - a;
  if (op == ScalarOp::bit_and) return min(a, b);
  if (op == ScalarOp::bit_or) return max(a, b);
  if (op == ScalarOp::bit_xor) return 1 - is_equal(a, b);
  return std::nullopt;
}

std::optional<Dim> apply_unbounded(ScalarOp op, const Dims& operands, ElementType result) {
  const Dim& a = operands.front();
  const Dim& b = operands.back();
  // clang-format off
  switch (op) {
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return max(a, -a);
    case ScalarOp::sign: return max(min(a, 1), -1);
    case ScalarOp::floor: case ScalarOp::ceil: case ScalarOp::round: return a;
    case ScalarOp::cast: return result == ElementType::boolean ? 1 - is_equal(a, 0) : a;
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return a * b;
    case ScalarOp::div: return truncated_quotient(a, b);
    case ScalarOp::rem:
      if (const std::optional<Dim> quotient = truncated_quotient(a, b)) return a - b * *quotient;
      return std::nullopt;
    case ScalarOp::mod: return b == 0 ? b : mod(a, b);
    case ScalarOp::pow: return small_power(a, b);
    case ScalarOp::min: return min(a, b);
    case ScalarOp::max: return max(a, b);
    case ScalarOp::equal: return is_equal(a, b);
    case ScalarOp::less: return is_less(a, b);
    case ScalarOp::less_equal: return 1 - is_less(b, a);
    case ScalarOp::select: return choose(a, operands[1], b);
    default: return result == ElementType::boolean ? apply_to_conditions(op, a, b) : std::nullopt;
  }
  // clang-format on
}

std::optional<Dim> apply_symbolically(ScalarOp op, const Dims& operands, ElementType result) {
  std::optional<Dim> value = apply_unbounded(op, operands, result);
  const bool is_condition = result == ElementType::boolean && op != ScalarOp::add && op != ScalarOp::sub;
  return value && (is_condition || fits(*value, result)) ? value : std::nullopt;
}

/// Numbers that stand for the elements of a tensor, so that the interpreter can say where each one goes.
Tensor numbered(const Shape& shape, int64_t first) {
  const Sizes sizes = static_sizes(shape).value();
  Sizes numbers(element_count(sizes));
  std::iota(numbers.begin(), numbers.end(), first);
  return Tensor::from_ints(ElementType::i64, sizes, numbers);
}

/// For each element of `to`, the position in `from` that broadcasts to it.
Sizes broadcast_positions(const Shape& from, const Shape& to) {
  return evaluate_static(ir::Broadcast{to}, std::array{numbered(from, 0)}, {ElementType::i64, to}).to_ints();
}

class SymbolicEvaluator {
 public:
  SymbolicEvaluator(const ir::Values& operands, std::vector<Dims> elements, const ir::Type& result)
      : operands_(operands), elements_(std::move(elements)), result_(result), count_(result.element_count().value()) {}

  [[nodiscard]] std::optional<Dims> map(ScalarOp op) const {
    std::vector<Dims> arguments(count_);
    for (size_t k = 0; k < operands_.size(); ++k) {
      const Sizes positions = broadcast_positions(operands_[k].shape(), result_.shape);
      for (int64_t i = 0; i < count_; ++i) arguments[i].push_back(elements_[k][positions[i]]);
    }
    return each_element([&](int64_t i) { return apply_symbolically(op, arguments[i], result_.element); });
  }

  [[nodiscard]] std::optional<Dims> reduce(ir::ReduceKind kind) const {
    std::vector<std::optional<Dim>> totals(count_);
    size_t k = 0;
    for (const int64_t position : broadcast_positions(result_.shape, operands_[0].shape())) {
      std::optional<Dim>& total = totals[position];
      const Dim& next = elements_[0][k++];
      total = total ? apply_symbolically(combiner_of(kind), {*total, next}, result_.element) : next;
      if (!total) return std::nullopt;
    }
    return each_element([&](int64_t i) { return totals[i]; });
  }

  /// For an operation that only moves elements. The operand at `indices`, if any, says where to.
  [[nodiscard]] std::optional<Dims> move(const ir::Operation& operation, std::optional<size_t> indices) const {
    Dims all;
    std::vector<Tensor> numbers;
    for (size_t k = 0; k < operands_.size(); ++k) {
      const auto* constant = operands_[k].as<ir::Constant>();
      if (k == indices && constant == nullptr) return std::nullopt;
      numbers.push_back(k == indices ? constant->tensor : numbered(operands_[k].shape(), std::ssize(all)));
      all.insert(all.end(), elements_[k].begin(), elements_[k].end());
    }
    return permuted(all, evaluate_static(operation, numbers, {ElementType::i64, result_.shape}).to_ints());
  }

  [[nodiscard]] std::optional<Dims> compute(const ir::Expr& element) const {
    if (count_ > largest_formula_result || element.reduction_depth() > 0) return std::nullopt;
    return each_element([&](int64_t i) {
      Known known;
      return value_of(at_index(element, unflatten_index(i, result_.shape)), known);
    });
  }

 private:
  using Known = std::unordered_map<const void*, Dim>;

  template <class Element>
  [[nodiscard]] std::optional<Dims> each_element(const Element& element) const {
    Dims values;
    for (int64_t i = 0; i < count_; ++i) {
      const std::optional<Dim> value = element(i);
      if (!value) return std::nullopt;
      values.push_back(*value);
    }
    return values;
  }

  std::optional<Dim> value_of(const ir::Expr& expr, Known& known) const {
    using Kind = ir::Expr::Kind;
    if (const auto found = known.find(expr.identity()); found != known.end()) return found->second;
    if (is_float(expr.type()) || expr.type() == ElementType::u64) return std::nullopt;
    if (expr.kind() == Kind::constant) return expr.value().as_int();
    if (expr.kind() == Kind::dim) return expr.dim();
    Dims arguments;
    for (const ir::Expr& argument : expr.arguments()) {
      const std::optional<Dim> value = value_of(argument, known);
      if (!value) return std::nullopt;
      arguments.push_back(*value);
      if (expr.is(ScalarOp::select) && arguments[0].is_constant())
        return value_of(expr.argument(arguments[0] == 0 ? 2 : 1), known);
    }
    std::optional<Dim> value;
    if (expr.kind() == Kind::apply) value = apply_symbolically(expr.op(), arguments, expr.type());
    if (expr.kind() == Kind::checked && arguments[0] == 1) value = arguments[1];
    if (expr.kind() == Kind::load && arguments[0].is_constant()) {
      const Dims& source = elements_[expr.operand()];
      if (arguments[0].value() >= 0 && arguments[0].value() < std::ssize(source)) value = source[arguments[0].value()];
    }
    if (value) known.emplace(expr.identity(), *value);
    return value;
  }

  const ir::Values& operands_;
  std::vector<Dims> elements_;
  const ir::Type& result_;
  int64_t count_;
};

}  // namespace

std::optional<Dims> symbolic_elements(const ir::Operation& operation, const ir::Values& operands,
                                      const ir::Type& result) {
  std::vector<Dims> elements;
  for (const ir::Value operand : operands) {
    std::optional<Dims> known = known_elements(operand);
    if (!known) return std::nullopt;
    const auto wrapped = [&](const Dim& value) { return !fits(value, ElementType::u64); };
    if (operand.element() == ElementType::u64 && std::ranges::any_of(*known, wrapped)) return std::nullopt;
    elements.push_back(std::move(*known));
  }
  const SymbolicEvaluator evaluator(operands, std::move(elements), result);
  if (const auto* map = std::get_if<ir::Map>(&operation)) return evaluator.map(map->op);
  if (const auto* reduce = std::get_if<ir::Reduce>(&operation)) return evaluator.reduce(reduce->kind);
  if (const auto* compute = std::get_if<ir::Compute>(&operation)) return evaluator.compute(compute->element);
  if (!is_static(operation)) return std::nullopt;
  const auto* scatter = std::get_if<ir::Scatter>(&operation);
  if (ir::is_any_of<ir::Gather>(operation) || (scatter != nullptr && !scatter->combine)) {
    return evaluator.move(operation, 1);
  }
  if (ir::is_any_of<ir::Reshape, ir::Transpose, ir::Slice, ir::Broadcast, ir::Concat>(operation)) {
    return evaluator.move(operation, std::nullopt);
  }
  return std::nullopt;
}

}  // namespace onnxc::interpreter
