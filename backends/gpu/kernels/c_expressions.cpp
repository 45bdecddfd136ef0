#include "backends/gpu/kernels/c_expressions.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "compiler/support/error.h"

namespace onnxc::backends::gpu {
namespace {

using kernel::Base;
using kernel::Op;

bool is_comparison(Op op) { return op >= Op::equal && op <= Op::less_equal_unsigned; }

std::string_view symbol_of(Op op) {
  // clang-format off
  switch (op) {
    case Op::add: return "+";
    case Op::sub: return "-";
    case Op::mul: return "*";
    case Op::div: case Op::div_unsigned: return "/";
    case Op::rem: case Op::rem_unsigned: return "%";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    case Op::shift_left: return "<<";
    case Op::shift_right: case Op::shift_right_unsigned: return ">>";
    case Op::equal: return "==";
    case Op::not_equal: return "!=";
    case Op::less: case Op::less_unsigned: return "<";
    case Op::less_equal: case Op::less_equal_unsigned: return "<=";
    default: bug("kernel operation {} has no form on a GPU", static_cast<int>(op));
  }
  // clang-format on
}

CValue unknown(std::string text, Base base) { return {std::move(text), base, Facts::of(base)}; }

/// The value without its sign, in a type that C does not promote to `int`.
std::string as_unsigned(const CValue& value, Base base) {
  if (base == Base::i1) return "(uint)" + value.text;
  return fmt::format("{}(u{}){}", bytes_of(base) < 4 ? "(uint)" : "", c_name(base), value.text);
}

CValue integer_operation(Op op, const CValue& a, const CValue& b) {
  const Base result = is_comparison(op) ? Base::i1 : a.base;
  const std::optional<Facts> exact = exact_result(op, a.base, a.facts, b.facts);
  Facts facts = exact.value_or(Facts::of(result));
  const bool is_small = exact && facts.fits(Base::i32) && a.facts.fits(Base::i32) && b.facts.fits(Base::i32);
  const Base width = is_small && a.base == Base::i64 ? Base::i32 : a.base;
  const bool may_wrap = !exact && (op == Op::add || op == Op::sub || op == Op::mul);
  // An address stays aligned though its arithmetic wraps.
  if (may_wrap && bytes_of(result) >= 4) {
    facts.multiple = op == Op::mul ? std::min(a.facts.multiple * b.facts.multiple, Facts::of(0).multiple)
                                   : std::min(a.facts.multiple, b.facts.multiple);
  }
  const bool is_unsigned = op == Op::div_unsigned || op == Op::rem_unsigned || op == Op::shift_left ||
                           op == Op::shift_right_unsigned || op == Op::less_unsigned || op == Op::less_equal_unsigned;
  std::string text;
  if (may_wrap || is_unsigned) {
    text = fmt::format("{} {} {}", as_unsigned(a, width), symbol_of(op), as_unsigned(b, width));
  } else {
    const bool widen = width == Base::i64 && a.facts.fits(Base::i32) && !is_comparison(op);
    text = fmt::format("{}{} {} {}", widen ? "(long)" : "", a.text, symbol_of(op), b.text);
  }
  return {may_wrap && result == Base::i1 ? fmt::format("({}) & 1", text) : text, result, facts};
}

CValue conversion(const CValue& value, Base to, bool is_signed) {
  if (is_real(value.base)) {
    if (is_real(to)) return unknown(value.text, to);
    return unknown(fmt::format("convert_{}{}_sat({})", is_signed ? "" : "u", c_name(to), value.text), to);
  }
  const bool keeps_value = is_signed || value.facts.range.min >= 0;
  const std::string text = keeps_value ? value.text : as_unsigned(value, value.base);
  // Two fast instructions take the place of a slow one, in the inner loop over quantized weights.
  if (to == Base::f32 && value.base == Base::i32 && value.facts.range.min >= 0 && value.facts.range.max <= UINT8_MAX)
    return unknown(fmt::format("as_float({} | 0x4B000000) - 8388608.0f", value.text), to);
  if (is_real(to)) return unknown(text, to);
  if (to == Base::i1) return unknown(value.text + " & 1", to);
  return {text, to, keeps_value && value.facts.fits(to) ? value.facts : Facts::of(to)};
}

CValue function_call(std::string_view name, Base result, std::span<const CValue> arguments) {
  std::string list;
  for (const CValue& argument : arguments) list += (list.empty() ? "" : ", ") + argument.text;
  return unknown(fmt::format("{}({})", name, list), result);
}

CValue moved_pointer(CValue pointer, const CValue& count, int64_t bytes) {
  const bool widen = !pointer.in_shared_memory && count.facts.fits(Base::i32);
  pointer.text = fmt::format("{} + {}{} * {}", pointer.text, widen ? "(long)" : "", count.text, bytes);
  pointer.facts.multiple = std::min(pointer.facts.multiple, count.facts.multiple * bytes);
  return pointer;
}

CValue selection(const CValue& condition, const CValue& a, const CValue& b) {
  if (condition.facts.is_constant()) return condition.facts.range.min != 0 ? a : b;
  return {fmt::format("{} ? {} : {}", condition.text, a.text, b.text), b.base, either(a.facts, b.facts),
          b.in_shared_memory};
}

}  // namespace

std::string_view c_name(Base base) {
  constexpr std::array names{"void", "bool", "char", "short", "int", "long", "float", "double"};
  return names.at(static_cast<size_t>(base));
}

std::string c_element(Base base) { return base == Base::i8 ? "schar" : std::string(c_name(base)); }

std::string CValue::c_type() const {
  if (base == Base::pointer) return in_shared_memory ? "SHARED char*" : "GLOBAL char*";
  return c_element(base == Base::i64 && facts.fits(Base::i32) ? Base::i32 : base);
}

CValue c_constant(Base base, int64_t bits) {
  if (is_real(base)) {
    const auto number = std::bit_cast<double>(bits);
    const auto single = static_cast<float>(number);
    if (base == Base::f64) return unknown(fmt::format("as_double((long){})", c_constant(Base::i64, bits).text), base);
    if (single == 0 || std::isnormal(single)) return unknown(fmt::format("({:.8e}f)", single), base);
    return unknown(fmt::format("as_float({})", c_constant(Base::i32, std::bit_cast<int32_t>(single)).text), base);
  }
  const int64_t unused = 64 - 8 * bytes_of(base);
  const int64_t value = base == Base::i1 ? bits & 1 : bits << unused >> unused;
  const Facts facts = Facts::of(value);
  const std::string_view suffix = facts.fits(Base::i32) ? "" : "L";
  // The lowest number of a type has no literal.
  return {value >= 0 ? fmt::format("{}{}", value, suffix) : fmt::format("(~{}{})", ~value, suffix), base, facts};
}

CValue c_expression(const kernel::Instruction& instruction, std::span<const CValue> operands) {
  const Base base = instruction.type.base;
  const CValue& a = operands.front();
  switch (instruction.op) {
    case Op::mul_add:
      return function_call("fma", base, operands);
    case Op::neg:
      return unknown("-" + a.text, base);
    case Op::abs:
      if (is_real(base)) return function_call("fabs", base, operands);
      return unknown(fmt::format("{} < 0 ? 0 - {} : {}", a.text, as_unsigned(a, base), a.text), base);
    case Op::sqrt:
      return function_call("sqrt", base, operands);
    case Op::floor:
      return function_call("floor", base, operands);
    case Op::ceil:
      return function_call("ceil", base, operands);
    case Op::round:
      return function_call("rint", base, operands);
    case Op::select:
      return selection(a, operands[1], operands[2]);
    case Op::convert:
    case Op::convert_unsigned:
      return conversion(a, base, instruction.op == Op::convert);
    case Op::bitcast:
      return unknown(fmt::format("as_{}(({}){})", c_name(base), c_element(a.base), a.text), base);
    case Op::offset:
      return moved_pointer(a, operands[1], instruction.immediate);
    case Op::call_library:
      // Both languages overload the names that C has for double.
      return function_call(instruction.name.substr(0, instruction.name.size() - (base == Base::f32 ? 1 : 0)), base,
                           operands);
    case Op::call:
      return function_call(instruction.name, base, operands);
    default:
      if (!is_real(a.base)) return integer_operation(instruction.op, a, operands.back());
      return unknown(fmt::format("{} {} {}", a.text, symbol_of(instruction.op), operands.back().text), base);
  }
}

}  // namespace onnxc::backends::gpu
