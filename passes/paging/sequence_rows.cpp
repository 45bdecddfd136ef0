#include "passes/paging/sequence_rows.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/positions.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Kind = Expr::Kind;

/// Keeps the form `data + size`, in which a kernel sees the strides of a position.
Expr sum_of(const Expr& a, const Expr& b) {
  const auto ends_in_size = [](const Expr& x) { return x.is(ScalarOp::add) && x.argument(1).kind() == Kind::dim; };
  if (ends_in_size(b)) return sum_of(a, b.argument(0)) + b.argument(1);
  if (ends_in_size(a) && b.kind() != Kind::dim) return a.argument(0) + b + a.argument(1);
  return a + b;
}

}  // namespace

/// Puts a load of each row's past length in the place of the symbol.
class SequenceRows::PastReader {
 public:
  PastReader(SequenceRows& rows, Formula& formula)
      : rows_(rows), past_(formula.read(rows.positions_, {Dim::index(0, rows.count_), 0})) {}

  Expr in(const Dim& size) {
    if (!rows_.sizes_.follows_past(size)) return size;
    if (const auto found = done_.find(size); found != done_.end()) return found->second;
    Expr sum = Dim(size.offset());
    for (const Term& term : size.terms()) {
      Dim factor = term.coefficient;
      Expr product;
      for (const auto& atom : term.factors) {
        if (!rows_.sizes_.follows_past(Dim::of(atom))) {
          factor = factor * Dim::of(atom);
        } else {
          product = product.empty() ? in(*atom) : product * in(*atom);
        }
      }
      sum = sum_of(sum, product.empty() ? Expr(factor) : product * factor);
    }
    return done_[size] = sum;
  }

  Expr in(const Expr& part) {
    if (part.kind() == Kind::dim) return in(part.dim());
    if (const auto found = done_.find(part); found != done_.end()) return found->second;
    const Expr result = part.kind() == Kind::reduce ? in_reduction(part) : in_arguments(part);
    return done_[part] = result;
  }

 private:
  Expr in(const Atom& atom) {
    if (atom.kind == Atom::Kind::symbol) return past_;
    const Expr a = in(atom.left);
    const Expr b = in(atom.right);
    if (atom.kind == Atom::Kind::min) return minimum(a, b);
    if (atom.kind == Atom::Kind::max) return maximum(a, b);
    const Expr rest = Expr::apply(ScalarOp::mod, {a, b});
    if (atom.kind == Atom::Kind::mod) return rest;
    return (atom.left.range().min >= 0 && atom.right.range().min >= 0 ? a : a - rest) / b;
  }

  Expr in_arguments(const Expr& part) {
    std::vector<Expr> arguments;
    for (const Expr& argument : part.arguments()) arguments.push_back(in(argument));
    if (part.kind() == Kind::load) return Expr::load(part.operand(), part.type(), arguments[0]);
    if (part.kind() == Kind::checked) return Expr::checked(arguments[0], arguments[1], part.message());
    if (part.is(ScalarOp::add) && part.type() == ElementType::i64) return sum_of(arguments[0], arguments[1]);
    return part.kind() == Kind::apply ? Expr::apply(part.op(), arguments, part.type()) : part;
  }

  Expr in_reduction(const Expr& reduction) {
    const Expr nothing = Expr::constant(identity_of(reduction.reduce_kind(), reduction.type()));
    return Expr::reduce(reduction.reduce_kind(), rows_.padded(reduction.extent()), [&](const Dim& index) {
      const Expr term = in(substitute(reduction.argument(0), index_to(reduction.bound_index(), index)));
      return select(less(index, in(reduction.extent())), term, nothing);
    });
  }

  SequenceRows& rows_;
  Expr past_;
  std::unordered_map<Expr, Expr, ExprHash> done_;
};

SequenceRows::SequenceRows(Function& function, const Paging& paging, SequenceSizes sizes)
    : function_(function),
      page_size_(paging.page_size),
      sizes_(std::move(sizes)),
      count_(function.module().add_symbol("sequences", {1, largest_dimension}, 1)),
      table_width_(
          function.module().add_symbol("pages_of_longest", {1, ceil_div(paging.capacity, page_size_).value()})),
      pool_pages_(function.module().add_symbol("pages")),
      row_(Dim::symbol("row of the sequence")) {}

Type SequenceRows::pool_type(const PagedCache& cache) const {
  Shape others = to_shape(cache.shape);
  others.erase(others.begin() + cache.axis);
  return {cache.element, {pool_pages_, product(std::span(others).first(others.size() - 1)), page_size_, others.back()}};
}

Values SequenceRows::add_tables() {
  table_ = function_.add_parameter({ElementType::i64, {count_, table_width_}});
  positions_ = function_.add_parameter({ElementType::i64, {count_, sizes_.added}});
  return {table_, positions_};
}

Dim SequenceRows::padded(const Dim& size) {
  if (!sizes_.follows_past(size)) return size;
  const Dim beyond = size - sizes_.total();
  if (sizes_.follows_past(beyond)) return max(largest(size), 0);
  return max(table_width_ * page_size_ + beyond, 0);
}

Shape SequenceRows::padded(const Shape& shape) {
  Shape result{count_};
  for (const Dim& size : shape) result.push_back(padded(size));
  return result;
}

Dim SequenceRows::largest(const Dim& size) {
  if (!sizes_.follows_past(size)) return size;
  if (const auto found = largest_.find(size); found != largest_.end()) return found->second;
  const Dim symbol = function_.module().add_symbol("largest", size.range());
  if (symbol.is_constant()) return symbol;
  Formula formula(function_, {count_});
  const Value of_rows = formula.finish(lifted(formula, size, {}));
  function_.make_results(Bind{symbol}, {reduce(ReduceKind::max, of_rows, {0})});
  return largest_[size] = symbol;
}

Dim SequenceRows::place(const Shape& shape, const std::vector<Dim>& index) {
  std::vector<Dim> with_row{row_};
  with_row.insert(with_row.end(), index.begin(), index.end());
  return flatten_index(with_row, padded(shape));
}

Expr SequenceRows::place(const Shape& shape, const Expr& position) {
  const Shape room = padded(shape);
  Expr result = position + row_ * product(std::span(room).subspan(1));
  // Each whole run of a ragged axis that comes before the position adds its padding.
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (!sizes_.follows_past(shape[axis]) || product(std::span(shape).first(axis)) == 1) continue;
    const Dim padding = (room[axis + 1] - shape[axis]) * product(std::span(room).subspan(axis + 2));
    result = result + position / product(std::span(shape).subspan(axis)) * padding;
  }
  return result;
}

Expr SequenceRows::place_in_pool(Formula& formula, const PagedCache& cache, std::vector<Dim> index) const {
  const Dim position = index[cache.axis];
  Shape others = to_shape(cache.shape);
  others.erase(others.begin() + cache.axis);
  index.erase(index.begin() + cache.axis);
  others.insert(others.end() - 1, page_size_);
  index.insert(index.end() - 1, mod(position, page_size_));
  const Expr page = formula.read(table_, {row_, floor_div(position, page_size_)});
  return page * product(others) + flatten_index(index, others);
}

Expr SequenceRows::lifted(Formula& formula, const Expr& element, const Shape& shape) {
  const std::vector<Dim> index = indices_over(padded(shape));
  const Expr shifted = substitute(element, [&](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind == Atom::Kind::index && atom.number < std::ssize(shape)) return index[atom.number + 1];
    return atom.kind == Atom::Kind::symbol && atom.name == row_.as_atom()->name ? std::optional(index[0])
                                                                                : std::nullopt;
  });
  return PastReader(*this, formula).in(shifted);
}

Expr SequenceRows::is_inside(Formula& formula, const Shape& shape) {
  const std::vector<Dim> index = indices_over(padded(shape));
  Expr inside = Expr::constant(ElementType::boolean, 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (sizes_.follows_past(shape[axis])) inside = inside && less(index[axis + 1], lifted(formula, shape[axis], {}));
  }
  return inside;
}

}  // namespace onnxc::passes
