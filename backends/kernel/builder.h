#pragma once

#include <concepts>
#include <functional>
#include <optional>

#include "backends/kernel/routine.h"

namespace onnxc::kernel {

class Builder;

/// A value of the routine being built, or a C++ number, which takes the type of the value that it meets.
/// A scalar that meets a vector is spread over its lanes. Arithmetic on integer numbers happens at once, so code
/// written for sizes known only at run time specializes by itself when they are constant.
class Value {
 public:
  Value() = default;
  Value(std::integral auto number) : type_{Base::i64}, integer_(number) {}
  Value(double number) : type_{Base::f64}, real_(number) {}

  explicit operator bool() const { return type_.base != Base::none; }
  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] Base base() const { return type_.base; }
  [[nodiscard]] int64_t lanes() const { return type_.lanes; }
  /// Null for a number.
  [[nodiscard]] Builder* builder() const { return builder_; }
  /// The value of an integer number. Comparisons of those give 0 or 1.
  [[nodiscard]] std::optional<int64_t> known() const {
    return builder_ == nullptr && type_.base == Base::i64 ? std::optional(integer_) : std::nullopt;
  }

 private:
  friend class Builder;

  Builder* builder_ = nullptr;
  int32_t id_ = 0;
  Type type_;
  int64_t integer_ = 0;
  double real_ = 0;
};

using Values = std::vector<Value>;

/// A place that can be assigned more than once. It ends up in a register.
class Variable {
 public:
  Variable(Builder& builder, Type type);
  Variable(Builder& builder, Type type, const Value& initial) : Variable(builder, type) { set(initial); }

  [[nodiscard]] Value get() const;
  void set(const Value& value) const;

 private:
  Value place_;
};

class Builder {
 public:
  using Body = std::function<void()>;

  Builder(std::vector<Type> parameters, Type result);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value parameter(int32_t k);
  Routine finish(std::string name);

  /// Whether the target has the routines widen_f16, narrow_f16 and narrow_bf16, which convert one element.
  [[nodiscard]] bool converts_halves() const { return converts_halves_; }
  void set_converts_halves(bool converts) { converts_halves_ = converts; }

  /// A number as a value of `type`, or a scalar spread over its lanes.
  Value as(const Value& value, Type type);
  Value iota(Type type) { return emit(Op::iota, type, {}); }
  /// Lane k is lane `picks[k]` of `a` and `b`, which have one type, laid end to end. Only for CPUs.
  Value shuffle(const Value& a, const Value& b, std::vector<int> picks);

  /// An empty mask stands for all lanes. Lanes that are masked off touch no memory, and load as zero.
  Value load(Type type, const Value& pointer, const Value& mask = {});
  Value load_constant(Type type, const Value& pointer) { return emit(Op::load, type, {pointer}, 1); }
  Value gather(Base base, const Value& pointer, const Value& positions, const Value& mask = {});
  void store(const Value& pointer, const Value& value, const Value& mask = {});
  void prefetch(const Value& pointer) { emit(Op::prefetch, {}, {pointer}); }
  void copy(const Value& to, const Value& from, const Value& bytes);

  /// The counter is an i64 that rises by `step` while it is below `end`.
  void loop(const Value& begin, const Value& end, const Value& step, const std::function<void(Value)>& body);
  void loop(const Value& count, const std::function<void(Value)>& body) { loop(0, count, 1, body); }
  void repeat_while(const std::function<Value()>& condition, const Body& body);
  void when(const Value& condition, const Body& then, const Body& otherwise = {});
  Value call(Op op, std::string name, Type result, const Values& arguments);
  void leave(const Value& result = {});

  /// Builds something at the start of the routine, where all of it can use the result.
  Value at_entry(const std::function<Value()>& make);

  /// Operands that are numbers become i64 or f64.
  Value emit(Op op, Type type, const Values& operands, int64_t immediate = 0);

 private:
  Value define(Type type);
  Value add(Instruction instruction, const Value& result, const Values& operands);
  Block nested(const Body& body);

  Routine routine_;
  Block entry_;
  Block* current_ = &routine_.body;
  bool converts_halves_ = false;
};

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(const Value& a, const Value& b);
Value operator/(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator<<(const Value& a, const Value& b);
/// Fills with zeros.
Value operator>>(const Value& a, const Value& b);
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator-(const Value& a);
Value inverted(const Value& a);
Value binary(Op op, const Value& a, const Value& b);
Value unary(Op op, const Value& a);
inline Value equal(const Value& a, const Value& b) { return binary(Op::equal, a, b); }
/// True if either side is NaN.
inline Value not_equal(const Value& a, const Value& b) { return binary(Op::not_equal, a, b); }
inline Value is_nan(const Value& a) { return not_equal(a, a); }
/// For integers that are not negative.
inline Value quotient(const Value& a, const Value& b) { return binary(Op::div_unsigned, a, b); }
inline Value remainder(const Value& a, const Value& b) { return binary(Op::rem_unsigned, a, b); }
Value mul_add(const Value& a, const Value& b, const Value& c);
Value select(const Value& condition, const Value& if_true, const Value& if_false);
/// Each is one instruction on floats, and gives `b` if either side is NaN.
inline Value lesser(const Value& a, const Value& b) { return select(a < b, a, b); }
inline Value greater(const Value& a, const Value& b) { return select(b < a, a, b); }

Value convert(const Value& a, Base base);
Value convert_unsigned(const Value& a, Base base);
Value bitcast(const Value& a, Base base);
Value extract(const Value& vector, int64_t first, int64_t lanes);
/// Swaps the rows and the lanes of a square of vectors.
Values transposed(Values square);
Value any(const Value& mask);
/// Combines the halves of a vector until `lanes` are left.
Value fold_lanes(Value vector, const std::function<Value(const Value&, const Value&)>& combine, int64_t lanes = 1);
/// `pointer` moved by `count` elements.
Value offset(const Value& pointer, const Value& count, Base element = Base::f32);

}  // namespace onnxc::kernel
