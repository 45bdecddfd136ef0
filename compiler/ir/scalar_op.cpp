#include "compiler/ir/scalar_op.h"

#include <algorithm>
#include <array>

#include "compiler/support/error.h"

namespace onnxc::ir {
namespace {

enum class Takes : uint8_t { floats, numbers, integers, bits, numbers_and_booleans, anything };

struct Facts {
  std::string_view name;
  int arity;
  Takes takes;
};

using enum Takes;
// In the order of ScalarOp.
// clang-format off
constexpr auto all_facts = std::to_array<Facts>({
    {"neg", 1, numbers}, {"abs", 1, numbers}, {"sign", 1, numbers},
    {"floor", 1, floats}, {"ceil", 1, floats}, {"round", 1, floats},
    {"sqrt", 1, floats}, {"exp", 1, floats}, {"log", 1, floats}, {"erf", 1, floats}, {"tanh", 1, floats},
    {"sigmoid", 1, floats}, {"gelu", 1, floats}, {"gelu_tanh", 1, floats},
    {"softplus", 1, floats},
    {"sin", 1, floats}, {"cos", 1, floats}, {"tan", 1, floats}, {"expm1", 1, floats}, {"log1p", 1, floats},
    {"asin", 1, floats}, {"acos", 1, floats},
    {"atan", 1, floats}, {"sinh", 1, floats}, {"cosh", 1, floats}, {"asinh", 1, floats}, {"acosh", 1, floats},
    {"atanh", 1, floats},
    {"is_nan", 1, floats}, {"bit_not", 1, bits}, {"cast", 1, numbers_and_booleans}, {"bitcast", 1, numbers_and_booleans},
    {"add", 2, numbers}, {"sub", 2, numbers}, {"mul", 2, numbers}, {"div", 2, numbers}, {"rem", 2, numbers},
    {"mod", 2, numbers}, {"pow", 2, numbers}, {"min", 2, numbers_and_booleans}, {"max", 2, numbers_and_booleans},
    {"bit_and", 2, bits}, {"bit_or", 2, bits}, {"bit_xor", 2, bits},
    {"shift_left", 2, integers}, {"shift_right", 2, integers},
    {"equal", 2, numbers_and_booleans}, {"less", 2, numbers}, {"less_equal", 2, numbers},
    {"select", 3, anything},
});
// clang-format on
static_assert(all_facts.size() == static_cast<size_t>(ScalarOp::select) + 1);

constexpr std::array<std::string_view, 4> reduce_names{"sum", "product", "min", "max"};

const Facts& facts(ScalarOp op) { return all_facts.at(static_cast<size_t>(op)); }

bool accepts(Takes takes, ElementType type) {
  if (is_float(type)) return takes != integers && takes != bits;
  if (is_integer(type)) return takes != floats;
  if (type == ElementType::boolean) return takes == bits || takes == numbers_and_booleans || takes == anything;
  return takes == anything;
}

}  // namespace

int arity(ScalarOp op) { return facts(op).arity; }
std::string_view name_of(ScalarOp op) { return facts(op).name; }
std::string_view name_of(ReduceKind kind) { return reduce_names.at(static_cast<size_t>(kind)); }

std::optional<ScalarOp> scalar_op_named(std::string_view name) {
  const auto* found = std::ranges::find(all_facts, name, &Facts::name);
  if (found == all_facts.end()) return std::nullopt;
  return static_cast<ScalarOp>(found - all_facts.begin());
}

std::optional<ReduceKind> reduce_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(reduce_names, name);
  if (found == reduce_names.end()) return std::nullopt;
  return static_cast<ReduceKind>(found - reduce_names.begin());
}

ElementType result_type(ScalarOp op, std::span<const ElementType> operands, ElementType target) {
  if (std::ssize(operands) != arity(op)) fail("{} takes {} operands, not {}", name_of(op), arity(op), operands.size());
  if (op == ScalarOp::select) {
    if (operands[0] != ElementType::boolean) fail("a condition must be bool, not {}", long_name(operands[0]));
    operands = operands.subspan(1);
  }
  const ElementType type = operands.front();
  if (operands.back() != type) {
    fail("the element types differ: {} and {}", long_name(type), long_name(operands.back()));
  }
  if (!accepts(facts(op).takes, type)) fail("{} does not take the element type {}", name_of(op), long_name(type));
  if (op == ScalarOp::cast || op == ScalarOp::bitcast) {
    if (target == ElementType::string || (op == ScalarOp::bitcast && bit_width(type) != bit_width(target))) {
      fail("cannot {} {} to {}", name_of(op), long_name(type), long_name(target));
    }
    return target;
  }
  const bool test =
      op == ScalarOp::is_nan || op == ScalarOp::equal || op == ScalarOp::less || op == ScalarOp::less_equal;
  return test ? ElementType::boolean : type;
}

ScalarOp combiner_of(ReduceKind kind) {
  constexpr std::array combiners{ScalarOp::add, ScalarOp::mul, ScalarOp::min, ScalarOp::max};
  return combiners.at(static_cast<size_t>(kind));
}

Scalar identity_of(ReduceKind kind, ElementType type) {
  if (kind == ReduceKind::min) return Scalar::highest(type);
  if (kind == ReduceKind::max) return Scalar::lowest(type);
  return Scalar::from_int(type, kind == ReduceKind::sum ? 0 : 1);
}

}  // namespace onnxc::ir
