#include "backends/kernel/float_bits.h"

#include "backends/kernel/maths.h"

namespace onnxc::kernel {

FloatFormat format_of(const Value& x) {
  return by_type<FloatFormat>(x, {Base::i32, 23, 127, 0x1.8p23}, {Base::i64, 52, 1023, 0x1.8p52});
}

Value Series::operator()(const Value& x) const { return polynomial(x, by_type(x, f32, f64)); }

Value Series::odd(const Value& x) const {
  const Value square = x * x;
  const Value cube = square * x;
  return mul_add(cube, (*this)(square), x);
}

Value times_sign_of(const Value& x, const Value& y) {
  const Base integer = format_of(x).integer;
  const int64_t sign_bit =
      by_type<int64_t>(x, std::numeric_limits<int32_t>::min(), std::numeric_limits<int64_t>::min());
  const Value sign = bitcast(x, integer) & sign_bit;
  return bitcast(binary(Op::bit_xor, bitcast(y, integer), sign), y.base());
}

Value nearest_integer(const Value& x, double factor) {
  const double shift = format_of(x).rounding_shift;
  return mul_add(x, factor, shift) - shift;
}

Value power_of_two(const Value& n) {
  const FloatFormat format = format_of(n);
  const Value biased = n + (format.rounding_shift + static_cast<double>(format.bias));
  return bitcast(bitcast(biased, format.integer) << format.mantissa_bits, n.base());
}

Value unless_hard(const Value& quick, const Value& hard, std::string_view name, const Values& arguments) {
  Builder& builder = *quick.builder();
  Values spread;
  for (const Value& argument : arguments) spread.push_back(builder.as(argument, quick.type()));
  const Variable result(builder, quick.type(), quick);
  builder.when(any(hard), [&] { result.set(select(hard, library_function(name, spread), quick)); });
  return result.get();
}

}  // namespace onnxc::kernel
