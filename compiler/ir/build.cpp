#include "compiler/ir/build.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/formula.h"
#include "compiler/ir/module.h"
#include "compiler/support/error.h"
#include "compiler/symbolic/long_sizes.h"

namespace onnxc::ir {
namespace {

bool may_be_one(const Dim& dim) { return dim.range().min <= 1 && dim.range().max >= 1; }

/// Whether `dim` is `min(size, limit)` with a limit above one, as in a slice of a position table. Then neither is 1
/// unless both are, so the two broadcast only if they are equal.
bool is_clipped(const Dim& dim, const Dim& size) {
  const Atom* atom = dim.as_atom();
  return atom != nullptr && atom->kind == Atom::Kind::min && atom->left == size && atom->right.range().min > 1;
}

bool must_equal_to_broadcast(const Dim& from, const Dim& to) {
  return !may_be_one(from) || is_clipped(from, to) || is_clipped(to, from);
}

void require_broadcast(Function& function, const Dim& from, const Dim& to, std::string_view what) {
  if (from == 1 || from == to) return;
  if (must_equal_to_broadcast(from, to)) return require_equal(function, from, to, what);
  // Since `from` may be 1, no proof could refute this.
  const Dim stretched = choose(is_equal(from, 1), to, from);
  if (stretched != to) function.make_results(Check{stretched, to, false, std::string(what)});
}

Dim larger_unless_zero(const Dim& a, const Dim& b) { return max(a, b) * min(min(a, b), 1); }

/// Whether `whole` is the result of broadcasting `part` with other dimensions.
bool covers(const Dim& whole, const Dim& part) {
  if (whole == part) return true;
  if (whole.terms().size() != 1) return false;
  return std::ranges::any_of(whole.terms().front().factors, [&](const auto& atom) {
    return atom->kind == Atom::Kind::max && whole == larger_unless_zero(atom->left, atom->right) &&
           (covers(atom->left, part) || covers(atom->right, part));
  });
}

Dim broadcast_dim(const Dim& a, const Dim& b) {
  if (a == b || b == 1 || is_clipped(b, a)) return a;
  if (a == 1 || is_clipped(a, b) || b.is_constant()) return b;
  if (!may_be_one(a)) return a;
  if (!may_be_one(b)) return b;
  if (covers(a, b)) return a;
  return covers(b, a) ? b : opaque_if_mixed(larger_unless_zero(a, b));
}

/// A size that follows from very many symbols becomes one itself, which the run works out. Whatever estimates or
/// evaluates it would otherwise walk the whole chain, at each link.
Dim bound_if_long(Function& function, const Dim& size) {
  constexpr size_t most_symbols = 32;
  if (symbols_in(size).size() <= most_symbols) return size;
  const Dim symbol = function.module().add_symbol("size");
  function.make_results(Bind{symbol}, {dims(function, {size}, {})});
  return symbol;
}

/// `x` with each dimension either 1 or that of `shape`, to which it is known to broadcast.
Value conform(Value x, std::span<const Dim> shape) {
  Shape renamed = x.shape();
  Shape stretched = x.shape();
  for (size_t axis = 0; axis < renamed.size(); ++axis) {
    const Dim& target = shape[shape.size() - renamed.size() + axis];
    if (renamed[axis] == 1) continue;
    if (must_equal_to_broadcast(renamed[axis], target)) renamed[axis] = target;
    stretched[axis] = target;
  }
  x = reshape(x, renamed);
  return stretched == renamed ? x : x.function().make(Broadcast{stretched}, {x});
}

Value with_rank(Value x, int64_t rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, shape);
}

Value with_dim(Value x, int64_t axis, const Dim& size, std::string_view what) {
  Shape shape = x.shape();
  shape[axis] = size;
  return with_shape(x, shape, what);
}

Value without_axis(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalized_axis(axis, x.rank()));
  return reshape(x, shape);
}

}  // namespace

Value constant(Function& function, Tensor tensor) { return function.make(Constant{std::move(tensor)}); }
Value scalar(Function& function, Scalar value) { return constant(function, Tensor::filled(value)); }
Value scalar_like(Value like, double value) {
  if (like.element() == ElementType::string) fail("expected numbers, not the element type string");
  return scalar(like.function(), Scalar::from_double(like.element(), value));
}

Value dims(Function& function, std::vector<Dim> values, Ints shape, ElementType element) {
  if (const auto numbers = static_sizes(values)) return constant(function, Tensor::from_ints(element, shape, *numbers));
  return function.make(Dims{element, std::move(shape), std::move(values)});
}

Value filled(Function& function, Scalar value, const Shape& shape) {
  return broadcast_to(scalar(function, value), shape);
}

std::optional<std::vector<Dim>> known_elements(Value value) {
  if (const auto* source = value.as<Dims>()) return source->values;
  const auto* source = value.as<Constant>();
  if (source == nullptr || source->tensor.size() > largest_tracked) return std::nullopt;
  if (!is_integer(value.element()) && value.element() != ElementType::boolean) return std::nullopt;
  return to_shape(source->tensor.to_ints());
}

std::optional<Scalar> uniform_value(Value value) {
  while (value.as<Broadcast>() != nullptr || value.as<Reshape>() != nullptr || value.as<Transpose>() != nullptr ||
         value.as<Slice>() != nullptr) {
    value = value.operand(0);
  }
  const auto* source = value.as<Constant>();
  if (source == nullptr || source->tensor.size() != 1 || value.element() == ElementType::string) return std::nullopt;
  return source->tensor.at(0);
}

void require_equal(Function& function, const Dim& a, const Dim& b, std::string_view what) {
  if (a == b) return;
  if (is_equal(a, b) == 0) fail("{} ({} and {})", what, a.to_string(), b.to_string());
  function.make_results(Check{a, b, false, std::string(what)});
}

void require_at_most(Function& function, const Dim& a, const Dim& b, std::string_view what) {
  if (provably_at_most(a, b)) return;
  if (is_less(b, a) == 1) fail("{} ({} is more than {})", what, a.to_string(), b.to_string());
  function.make_results(Check{a, b, true, std::string(what)});
}

Dim to_dim(Value value, std::string_view name_hint, Range range) {
  if (!is_integer(value.element()) && value.element() != ElementType::boolean) {
    fail("expected an integer for {}, not {}", name_hint, long_name(value.element()));
  }
  Function& function = value.function();
  const std::string what = fmt::format("{} is out of range", name_hint);
  const Value single = cast(reshape(value, {}), ElementType::i64);
  if (const auto known = known_elements(value)) {
    require_at_most(function, range.min, known->front(), what);
    require_at_most(function, known->front(), range.max, what);
    return known->front();
  }
  Dim symbol = function.module().add_symbol(name_hint, range);
  if (symbol.is_constant()) {
    require_equal(function, to_dim(value, name_hint, {}), symbol, what);
  } else {
    function.make_results(Bind{symbol}, {single});
  }
  return symbol;
}

int64_t normalized_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Value reshape(Value x, Shape shape) {
  if (x.shape() == shape) return x;
  const Dim count = product(shape);
  if (count != x.type().element_count()) {
    require_equal(
        x.function(), x.type().element_count(), count,
        fmt::format("cannot reshape {} to {}: the element counts differ", to_string(x.shape()), to_string(shape)));
  }
  if (x.as<Reshape>() != nullptr) x = x.operand(0);
  return x.shape() == shape ? x : x.function().make(Reshape{std::move(shape)}, {x});
}

Value with_shape(Value x, const Shape& shape, std::string_view what) {
  if (x.rank() != std::ssize(shape)) fail("{} ({} and {})", what, to_string(x.shape()), to_string(shape));
  for (int64_t axis = 0; axis < x.rank(); ++axis) require_equal(x.function(), x.dim(axis), shape[axis], what);
  return x.shape() == shape ? x : x.function().make(Reshape{shape}, {x});
}

Value unsqueeze(Value x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalized_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Value transpose(Value x, Ints order) {
  for (int64_t& axis : order) axis = normalized_axis(axis, x.rank());
  return order == identity_permutation(x.rank()) ? x : x.function().make(Transpose{std::move(order)}, {x});
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  Ints order = identity_permutation(x.rank());
  std::swap(order[normalized_axis(a, x.rank())], order[normalized_axis(b, x.rank())]);
  return transpose(x, order);
}

Value slice(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step) {
  axis = normalized_axis(axis, x.rank());
  if (start == 0 && step == 1 && size == x.dim(axis)) return x;
  Slice op{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
  op.starts[axis] = start;
  op.steps[axis] = size.range().max <= 1 ? 1 : step;
  op.shape[axis] = size;
  return x.function().make(std::move(op), {x});
}

Shape broadcast_shapes(Function& function, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(function, b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Dim& size = result[a.size() - b.size() + axis];
    if (size == b[axis] || b[axis] == 1) continue;
    const Dim other = std::exchange(size, broadcast_dim(size, b[axis]));
    if (other == 1) continue;
    if (size != other && size != b[axis]) size = bound_if_long(function, size);
    const std::string what = fmt::format("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    require_broadcast(function, other, size, what);
    require_broadcast(function, b[axis], size, what);
  }
  return result;
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const std::string what = fmt::format("cannot broadcast {} to {}", to_string(x.shape()), to_string(shape));
  if (x.rank() > std::ssize(shape)) fail("{}", what);
  for (int64_t k = 1; k <= x.rank(); ++k) require_broadcast(x.function(), x.dim(-k), shape.end()[-k], what);
  x = conform(x, shape);
  return x.shape() == shape ? x : x.function().make(Broadcast{shape}, {x});
}

Value concat(Values parts, int64_t axis) {
  if (parts.empty()) fail("there is nothing to join");
  axis = normalized_axis(axis, parts.front().rank());
  Shape shape = parts.front().shape();
  for (const Value part : parts) {
    for (int64_t k = 0; k < std::min(part.rank(), std::ssize(shape)); ++k) {
      if (part.dim(k).is_constant() && !shape[k].is_constant()) shape[k] = part.dim(k);
    }
  }
  for (Value& part : parts) {
    if (part.rank() > axis) shape[axis] = part.dim(axis);
    part = with_shape(part, shape, "the parts to join differ in shape");
  }
  return parts.size() == 1 ? parts.front() : parts.front().function().make(Concat{axis}, parts);
}

Value gather(Value data, Value indices, int64_t axis) {
  return data.function().make(Gather{normalized_axis(axis, data.rank())}, {data, indices});
}

Value pad(Value x, std::span<const Dim> before, std::span<const Dim> after, Value fill) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) fail("the pads must cover {} axes", x.rank());
  const auto is_zero = [](const Dim& dim) { return dim == 0; };
  if (std::ranges::all_of(before, is_zero) && std::ranges::all_of(after, is_zero)) return x;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    require_at_most(x.function(), 0, x.dim(axis) + before[axis] + after[axis], "the pads crop more than there is");
  return x.function().make(Pad{{before.begin(), before.end()}, {after.begin(), after.end()}}, {x, fill});
}

Value pad(Value x, std::span<const Dim> before, std::span<const Dim> after, Scalar fill) {
  return pad(x, before, after, scalar(x.function(), fill));
}

Value quantization(Operation operation, Value x, const Values& parameters) {
  Values operands{x};
  for (const Value parameter : parameters) {
    if (!parameter) continue;
    Shape shape = parameter.shape();
    if (parameter.rank() < x.rank()) shape.insert(shape.begin(), x.rank() - parameter.rank(), 1);
    operands.push_back(reshape(parameter, shape));
  }
  return x.function().make(std::move(operation), std::move(operands));
}

namespace {

Value make_map(const Map& op, Values operands) {
  if (operands.empty()) fail("{} needs operands", name_of(op.op));
  Function& function = operands.front().function();
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(function, shape, operand.shape());
  for (Value& operand : operands) operand = conform(operand, shape);
  return function.make(op, std::move(operands));
}

}  // namespace

Value map(ScalarOp op, Values operands) { return make_map({op}, std::move(operands)); }
Value cast(Value x, ElementType type) { return x.element() == type ? x : make_map({ScalarOp::cast, type}, {x}); }
Value bitcast(Value x, ElementType type) { return x.element() == type ? x : make_map({ScalarOp::bitcast, type}, {x}); }
Value select(Value condition, Value if_true, Value if_false) {
  return map(ScalarOp::select, {condition, if_true, if_false});
}
Value operator-(Value x) { return map(ScalarOp::neg, {x}); }
Value operator+(Value a, Value b) { return map(ScalarOp::add, {a, b}); }
Value operator-(Value a, Value b) { return map(ScalarOp::sub, {a, b}); }
Value operator*(Value a, Value b) { return map(ScalarOp::mul, {a, b}); }
Value operator/(Value a, Value b) { return map(ScalarOp::div, {a, b}); }

Value reduce(ReduceKind kind, Value x, Ints axes) {
  for (int64_t& axis : axes) axis = normalized_axis(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes.empty() ? x : x.function().make(Reduce{kind, std::move(axes)}, {x});
}

Value mean(Value x, const Ints& axes) {
  const Value sum = reduce(ReduceKind::sum, x, axes);
  if (sum == x) return x;
  Dim count = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (sum.dim(axis) != x.dim(axis)) count = count * x.dim(axis);
  }
  return sum / cast(dims(x.function(), {count}, {}), x.element());
}

Value matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) fail("a scalar is not a matrix");
  if (b.rank() == 1) return without_axis(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return without_axis(matmul(unsqueeze(a, 0), b), -2);
  if (a.dim(-1) != b.dim(-2)) {
    const Dim depth = a.dim(-1).is_constant() ? a.dim(-1) : b.dim(-2);
    const std::string what =
        fmt::format("the inner dimensions of the shapes {} and {} differ", to_string(a.shape()), to_string(b.shape()));
    a = with_dim(a, a.rank() - 1, depth, what);
    b = with_dim(b, b.rank() - 2, depth, what);
  }
  if (b.rank() > 2) {
    Shape shape = broadcast_shapes(a.function(), {a.shape().begin(), a.shape().end() - 2},
                                   {b.shape().begin(), b.shape().end() - 2});
    for (Value* matrix : {&a, &b}) {
      Shape own = shape;
      own.insert(own.end(), {matrix->dim(-2), matrix->dim(-1)});
      *matrix = conform(with_rank(*matrix, std::ssize(own)), own);
    }
  }
  return a.function().make(MatMul{}, {a, b});
}

}  // namespace onnxc::ir
