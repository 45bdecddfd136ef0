#include "backends/kernel/builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/support/error.h"

namespace onnxc::kernel {
namespace {

constexpr Type index_type{Base::i64};
constexpr Type truth_type{Base::i1};

bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal_unsigned; }

/// The builder and the type that operands have in common.
std::pair<Builder*, Type> common(std::initializer_list<Value> values) {
  Builder* builder = nullptr;
  Type type = values.begin()->type();
  for (const Value& value : values) {
    if (value.builder() == nullptr) continue;
    ONNXC_ASSERT(builder == nullptr || value.base() == type.base);
    builder = value.builder();
    type = {value.base(), std::max(type.lanes, value.lanes())};
  }
  return {builder, type};
}

int64_t fold(Op op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case Op::add:
      return static_cast<int64_t>(x + y);
    case Op::sub:
      return static_cast<int64_t>(x - y);
    case Op::mul:
      return static_cast<int64_t>(x * y);
    case Op::div_unsigned:
      return y == 0 ? 0 : static_cast<int64_t>(x / y);
    case Op::rem_unsigned:
      return y == 0 ? 0 : static_cast<int64_t>(x % y);
    case Op::bit_and:
      return a & b;
    case Op::bit_or:
      return a | b;
    case Op::shift_right_unsigned:
      return static_cast<int64_t>(x >> y);
    case Op::equal:
    case Op::not_equal:
      return (a == b) == (op == Op::equal) ? 1 : 0;
    case Op::less:
      return a < b ? 1 : 0;
    case Op::less_equal:
      return a <= b ? 1 : 0;
    case Op::less_unsigned:
      return x < y ? 1 : 0;
    default:
      bug("kernel operation {} is not done on numbers", static_cast<int>(op));
  }
}

std::optional<Value> identity(Op op, const Value& a, const Value& b) {
  if (is_real(a.base()) || is_real(b.base())) return std::nullopt;
  if ((op == Op::add || op == Op::sub) && b.known() == 0) return a;
  if ((op == Op::mul || op == Op::div_unsigned) && b.known() == 1) return a;
  if ((op == Op::add && a.known() == 0) || (op == Op::mul && a.known() == 1)) return b;
  const bool zero = (op == Op::mul && (a.known() == 0 || b.known() == 0)) || (op == Op::rem_unsigned && b.known() == 1);
  return zero && common({a, b}).second == index_type ? std::optional(Value(0)) : std::nullopt;
}

Value change_base(Op op, const Value& a, Base base) {
  // An integer number takes the type of the value that it meets.
  return a.base() == base || (a.known() && !is_real(base)) ? a : a.builder()->emit(op, {base, a.lanes()}, {a});
}

}  // namespace

Variable::Variable(Builder& builder, Type type)
    : place_(builder.at_entry([&] { return builder.emit(Op::variable, type, {}); })) {}

Value Variable::get() const { return place_.builder()->emit(Op::read, place_.type(), {place_}); }

void Variable::set(const Value& value) const {
  Builder& builder = *place_.builder();
  builder.emit(Op::write, {}, {place_, builder.as(value, place_.type())});
}

Builder::Builder(std::vector<Type> parameters, Type result) {
  routine_.value_count = static_cast<int32_t>(parameters.size());
  routine_.parameters = std::move(parameters);
  routine_.result = result;
}

Value Builder::parameter(int32_t k) {
  Value value;
  value.builder_ = this;
  value.id_ = k;
  value.type_ = routine_.parameters.at(k);
  return value;
}

Routine Builder::finish(std::string name) {
  routine_.name = std::move(name);
  routine_.body.insert(routine_.body.begin(), std::make_move_iterator(entry_.begin()),
                       std::make_move_iterator(entry_.end()));
  return std::move(routine_);
}

Value Builder::define(Type type) {
  Value value;
  value.builder_ = this;
  value.id_ = routine_.value_count++;
  value.type_ = type;
  return value;
}

Value Builder::add(Instruction instruction, const Value& result, const Values& operands) {
  for (const Value& operand : operands) instruction.operands.push_back(as(operand, operand.type()).id_);
  instruction.type = result.type();
  instruction.result = result.id_;
  current_->push_back(std::move(instruction));
  return result;
}

Value Builder::emit(Op op, Type type, const Values& operands, int64_t immediate) {
  return add({.op = op, .immediate = immediate}, define(type), operands);
}

Value Builder::as(const Value& value, Type type) {
  ONNXC_ASSERT(value);
  if (value.builder_ == nullptr) {
    const double real = value.known() ? static_cast<double>(value.integer_) : value.real_;
    ONNXC_ASSERT(is_real(type.base) || value.known());
    return emit(Op::constant, type, {}, is_real(type.base) ? std::bit_cast<int64_t>(real) : value.integer_);
  }
  ONNXC_ASSERT(value.base() == type.base && (value.lanes() == 1 || value.lanes() == type.lanes));
  return value.lanes() == type.lanes ? value : emit(Op::splat, type, {value});
}

Value Builder::shuffle(const Value& a, const Value& b, std::vector<int> picks) {
  ONNXC_ASSERT(a.type() == b.type() && a.lanes() > 1 && picks.size() > 1);
  const Value result = define({a.base(), std::ssize(picks)});
  return add({.op = Op::shuffle, .picks = std::move(picks)}, result, {a, b});
}

Value Builder::load(Type type, const Value& pointer, const Value& mask) {
  return emit(Op::load, type, mask ? Values{pointer, mask} : Values{pointer});
}

Value Builder::gather(Base base, const Value& pointer, const Value& positions, const Value& mask) {
  return emit(Op::gather, {base, positions.lanes()},
              mask ? Values{pointer, positions, mask} : Values{pointer, positions});
}

void Builder::store(const Value& pointer, const Value& value, const Value& mask) {
  emit(Op::store, {}, mask ? Values{pointer, value, mask} : Values{pointer, value});
}

void Builder::copy(const Value& to, const Value& from, const Value& bytes) { emit(Op::copy, {}, {to, from, bytes}); }

Block Builder::nested(const Body& body) {
  Block block;
  Block* outer = std::exchange(current_, &block);
  if (body) body();
  current_ = outer;
  return block;
}

void Builder::loop(const Value& begin, const Value& end, const Value& step, const std::function<void(Value)>& body) {
  if (begin.known() && end.known()) {
    if (end.known().value() <= *begin.known()) return;
    if (step.known() && end.known().value() - *begin.known() <= *step.known()) return body(begin);
  }
  const Value counter = define(index_type);
  add({.op = Op::loop, .blocks = {nested([&] { body(counter); })}}, counter, {begin, end, step});
}

void Builder::repeat_while(const std::function<Value()>& condition, const Body& body) {
  Value again;
  Instruction instruction{.op = Op::repeat};
  instruction.blocks.push_back(nested([&] { again = as(condition(), truth_type); }));
  instruction.blocks.push_back(nested(body));
  add(std::move(instruction), define({}), {again});
}

void Builder::when(const Value& condition, const Body& then, const Body& otherwise) {
  if (const std::optional<int64_t> known = condition.known()) {
    if (const Body& taken = *known != 0 ? then : otherwise) taken();
    return;
  }
  ONNXC_ASSERT(condition.type() == truth_type);
  Instruction instruction{.op = Op::branch};
  instruction.blocks.push_back(nested(then));
  instruction.blocks.push_back(nested(otherwise));
  add(std::move(instruction), define({}), {condition});
}

Value Builder::call(Op op, std::string name, Type result, const Values& arguments) {
  return add({.op = op, .name = std::move(name)}, define(result), arguments);
}

void Builder::leave(const Value& result) {
  emit(Op::leave, {}, result ? Values{as(result, routine_.result)} : Values{});
}

Value Builder::at_entry(const std::function<Value()>& make) {
  Block* outer = std::exchange(current_, &entry_);
  const Value value = make();
  current_ = outer;
  return value;
}

Value binary(Op op, const Value& a, const Value& b) {
  if (a.known() && b.known()) return fold(op, *a.known(), b.known().value());
  if (const std::optional<Value> same = identity(op, a, b)) return *same;
  const auto [builder, type] = common({a, b});
  ONNXC_ASSERT(builder != nullptr);
  return builder->emit(op, is_comparison(op) ? Type{Base::i1, type.lanes} : type,
                       {builder->as(a, type), builder->as(b, type)});
}

Value unary(Op op, const Value& a) { return a.builder()->emit(op, a.type(), {a}); }

Value operator+(const Value& a, const Value& b) { return binary(Op::add, a, b); }
Value operator-(const Value& a, const Value& b) { return binary(Op::sub, a, b); }
Value operator*(const Value& a, const Value& b) { return binary(Op::mul, a, b); }
Value operator/(const Value& a, const Value& b) { return binary(Op::div, a, b); }
Value operator&(const Value& a, const Value& b) { return binary(Op::bit_and, a, b); }
Value operator|(const Value& a, const Value& b) { return binary(Op::bit_or, a, b); }
Value operator<<(const Value& a, const Value& b) { return binary(Op::shift_left, a, b); }
Value operator>>(const Value& a, const Value& b) { return binary(Op::shift_right_unsigned, a, b); }
Value operator<(const Value& a, const Value& b) { return binary(Op::less, a, b); }
Value operator<=(const Value& a, const Value& b) { return binary(Op::less_equal, a, b); }
Value operator-(const Value& a) { return is_real(a.base()) ? unary(Op::neg, a) : 0 - a; }
Value inverted(const Value& a) { return a.known() ? equal(a, 0) : binary(Op::bit_xor, a, -1); }

Value mul_add(const Value& a, const Value& b, const Value& c) {
  const auto [builder, type] = common({a, b, c});
  return builder->emit(Op::mul_add, type, {builder->as(a, type), builder->as(b, type), builder->as(c, type)});
}

Value select(const Value& condition, const Value& if_true, const Value& if_false) {
  if (condition.known()) return *condition.known() != 0 ? if_true : if_false;
  Builder& builder = *condition.builder();
  Type type = common({if_true, if_false}).second;
  type.lanes = std::max(type.lanes, condition.lanes());
  return builder.emit(Op::select, type, {condition, builder.as(if_true, type), builder.as(if_false, type)});
}

Value convert(const Value& a, Base base) { return change_base(Op::convert, a, base); }
Value convert_unsigned(const Value& a, Base base) { return change_base(Op::convert_unsigned, a, base); }
Value bitcast(const Value& a, Base base) { return change_base(Op::bitcast, a, base); }

Value extract(const Value& vector, int64_t first, int64_t lanes) {
  return vector.lanes() == lanes ? vector
                                 : vector.builder()->emit(Op::extract, {vector.base(), lanes}, {vector}, first);
}

// Each round swaps one bit of an element's row with that bit of its lane. The first rounds stay within 128 bits, where
// shuffles are cheapest.
Values transposed(Values square) {
  const auto side = static_cast<int>(square.size());
  for (int bit = 1; bit < side; bit *= 2) {
    std::vector<int> upper;
    std::vector<int> lower;
    for (int lane = 0; lane < side; ++lane) {
      upper.push_back((lane & bit) == 0 ? lane : side + lane - bit);
      lower.push_back(upper.back() + bit);
    }
    for (int row = 0; row < side; ++row) {
      if ((row & bit) != 0) continue;
      const Value a = square[row];
      const Value b = square[row + bit];
      square[row] = a.builder()->shuffle(a, b, upper);
      square[row + bit] = a.builder()->shuffle(a, b, lower);
    }
  }
  return square;
}

Value any(const Value& mask) { return mask.lanes() == 1 ? mask : mask.builder()->emit(Op::any, truth_type, {mask}); }

Value fold_lanes(Value vector, const std::function<Value(const Value&, const Value&)>& combine, int64_t lanes) {
  while (vector.lanes() > lanes) {
    const int64_t half = vector.lanes() / 2;
    const Value low = extract(vector, 0, half);
    vector = combine(low, extract(vector, half, half));
  }
  return vector;
}

Value offset(const Value& pointer, const Value& count, Base element) {
  if (count.known() == 0) return pointer;
  // Only the target knows how large a pointer is.
  const int64_t bytes = element == Base::pointer ? 0 : bytes_of(element);
  return pointer.builder()->emit(Op::offset, pointer.type(), {pointer, count}, bytes);
}

}  // namespace onnxc::kernel
