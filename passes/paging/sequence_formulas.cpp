#include "passes/paging/sequence_formulas.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/decompose.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/load_indices.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Kind = Expr::Kind;

/// Each round inlines one more node of every chain. The masks of exporters are under thirty nodes deep.
constexpr int most_rounds = 64;

bool is_index_type(ElementType type) { return type == ElementType::i64 || type == ElementType::i32; }

bool fits(const Dim& size, ElementType type) {
  return type == ElementType::i64 ||
         (std::in_range<int32_t>(size.range().min) && std::in_range<int32_t>(size.range().max));
}

/// Exporters also keep positions in 32 bits, where formulas do no symbolic arithmetic.
std::optional<Dim> as_size(const Expr& expr) {
  if (expr.kind() == Kind::dim) return expr.dim();
  if (!is_index_type(expr.type())) return std::nullopt;
  if (expr.kind() == Kind::constant) return expr.value().as_int();
  const std::optional<Dim> size = expr.is(ScalarOp::cast) ? as_size(expr.argument(0)) : std::nullopt;
  return size && fits(*size, expr.type()) ? size : std::nullopt;
}

std::optional<Expr> typed(const Dim& size, ElementType type) {
  return fits(size, type) ? std::optional(cast(size, type)) : std::nullopt;
}

/// The sum of a mask of ones, and the last of some positions.
std::optional<Expr> fold_reduction(const Expr& reduction) {
  const std::optional<Dim> term = as_size(reduction.argument(0));
  const std::optional<Dim> stride = term ? stride_along(*term, reduction.bound_index()) : std::nullopt;
  if (!term || !stride || !stride->is_constant() || !provably_at_most(1, reduction.extent())) return std::nullopt;
  const ReduceKind kind = reduction.reduce_kind();
  if (kind == ReduceKind::sum && *stride == 0) return typed(*term * reduction.extent(), reduction.type());
  if (kind != ReduceKind::max && kind != ReduceKind::min) return std::nullopt;
  const Dim at = (kind == ReduceKind::max) == (stride->value() > 0) ? reduction.extent() - 1 : 0;
  return typed(substitute(*term, index_to(reduction.bound_index(), at)), reduction.type());
}

std::optional<Expr> fold_sizes(const Expr& part) {
  if (part.kind() == Kind::reduce) return fold_reduction(part);
  if (part.kind() != Kind::apply || part.is(ScalarOp::bitcast)) return std::nullopt;
  std::vector<Expr> sizes;
  for (const Expr& argument : part.arguments()) {
    const std::optional<Dim> size = as_size(argument);
    if (!size) return std::nullopt;
    sizes.emplace_back(*size);
  }
  if (part.is(ScalarOp::cast)) return cast(sizes[0], part.type());
  const auto is_below = [&](size_t a, size_t b) {
    return less(sizes[a], sizes[b]) == Expr::constant(ElementType::boolean, 1);
  };
  if (part.is(ScalarOp::equal) && (is_below(0, 1) || is_below(1, 0))) return Expr::constant(ElementType::boolean, 0);
  const Expr wide = Expr::apply(part.op(), sizes);
  if (wide.type() == ElementType::boolean) return wide;
  return wide.kind() == Kind::dim ? typed(wide.dim(), part.type()) : std::nullopt;
}

/// A Range or an Expand that was folded into a list, as a formula again.
std::optional<Dim> affine_form(Value value) {
  if (!is_index_type(value.element()) && value.element() != ElementType::boolean) return std::nullopt;
  const std::optional<std::vector<Dim>> elements = known_elements(value);
  const auto is_modest = [](const Dim& size) {
    return size.offset() >= -largest_dimension && size.offset() <= largest_dimension;
  };
  if (!elements || elements->empty() || !std::ranges::all_of(*elements, is_modest)) return std::nullopt;
  const Shape& shape = value.shape();
  std::vector<Dim> strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t next = shape[axis] == 1 ? 0 : product(std::span(shape).subspan(axis + 1)).value();
    strides.push_back((*elements)[next] - elements->front());
  }
  const auto at = [&](const std::vector<Dim>& index) {
    Dim element = elements->front();
    for (size_t axis = 0; axis < shape.size(); ++axis) element = element + strides[axis] * index[axis];
    return element;
  };
  for (int64_t k = 0; k < std::ssize(*elements); ++k) {
    if (at(unflatten_index(k, shape)) != (*elements)[k]) return std::nullopt;
  }
  return at(indices_over(shape));
}

}  // namespace

bool SequenceSizes::follows_past(const Dim& size) const { return std::ranges::count(symbols_in(size), past) > 0; }

bool SequenceSizes::follows_past(const Shape& shape) const {
  return std::ranges::any_of(shape, [&](const Dim& size) { return follows_past(size); });
}

bool SequenceSizes::follows_past(const Operation& operation) const {
  bool found = false;
  for_each_symbol(operation, [&](const Atom& symbol) { found = found || symbol.name == past.as_atom()->name; });
  return found || std::ranges::any_of(callees_of(operation), [&](const Function* callee) {
           return std::ranges::any_of(callee->nodes(),
                                      [&](const auto& node) { return follows_past(node->operation()); });
         });
}

Substitution SequenceSizes::replacing(const Dim& symbol, const Dim& value) {
  return [name = symbol.as_atom()->name, value](const Atom& atom) {
    return atom.kind == Atom::Kind::symbol && atom.name == name ? std::optional(value) : std::nullopt;
  };
}

bool is_pointwise(Value value) {
  if (const auto* compute = value.as<Compute>()) return compute->element.reduction_depth() == 0;
  const Operation& operation = value.node().operation();
  return is_view(operation) || is_any_of<Dims, Map, Concat, Pad, Gather, Narrow>(operation);
}

std::optional<SequenceFormulas::Expansion> SequenceFormulas::definition(Value value) {
  Function& function = value.function();
  if (const std::optional<Dim> form = affine_form(value))
    return Expansion{Formula(function, value.shape()), cast(*form, value.element())};
  const std::optional<Value> compute =
      value.as<Compute>() != nullptr ? value : decompose(function, value.node().operation(), value.node().operands());
  if (!compute || compute->as<Compute>() == nullptr) return std::nullopt;
  Formula formula(function, value.shape());
  const Expr element = formula.adopt(compute->as<Compute>()->element, compute->node().operands());
  return Expansion{formula, element};
}

bool SequenceFormulas::is_closed(Value value) {
  if (const auto found = closed_.find(value); found != closed_.end()) return found->second;
  if (!is_index_type(value.element()) && value.element() != ElementType::boolean) return false;
  if (is_any_of<Constant, Dims>(value.node().operation())) return closed_[value] = affine_form(value).has_value();
  const bool reduces = value.as<Reduce>() != nullptr;
  bool closed = (reduces || is_pointwise(value)) &&
                std::ranges::all_of(value.node().operands(), [&](Value operand) { return is_closed(operand); });
  if (closed && reduces) closed = expand(definition(value).value()).element.reduction_depth() == 0;
  return closed_[value] = closed;
}

SequenceFormulas::Expansion SequenceFormulas::expand(Expansion expansion, const Predicate& inlines) {
  Formula& formula = expansion.formula;
  for (int round = 0; round < most_rounds; ++round) {
    bool changed = false;
    expansion.element = transform(sizes_.within_capacity(transform(expansion.element, fold_sizes)), fold_sizes);
    const Expr inlined = rewrite_loads(expansion.element, [&](const Expr& load, const IndicesIn& indices_in) {
      const Value source = formula.operands()[load.operand()];
      if (load.argument(0).kind() != Kind::dim || !(is_closed(source) || (inlines && inlines(source)))) return load;
      changed = true;
      const Expansion inner = definition(source).value();
      return at_index(formula.adopt(inner.element, inner.formula.operands()), indices_in(source.shape()));
    });
    if (!changed) break;
    expansion.element = inlined;
  }
  return expansion;
}

SequenceFormulas::Expansion SequenceFormulas::element_at(Value value, const std::vector<Dim>& index,
                                                         const Predicate& inlines) {
  Formula formula(value.function(), {});
  const Expr load = formula.read(value, index);
  return expand({formula, load}, inlines);
}

std::optional<Dim> SequenceFormulas::size_at(Value value, const std::vector<Dim>& index) {
  if (!is_closed(value)) return std::nullopt;
  const Expr element = element_at(value, index).element;
  return as_size(element.type() == ElementType::boolean ? cast(element, ElementType::i64) : element);
}

}  // namespace onnxc::passes
