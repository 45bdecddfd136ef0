#include "compiler/frontend/repeats/operator_traits.h"

#include <algorithm>
#include <initializer_list>

namespace onnxc::frontend {
namespace {

bool is_named(const Node& node, std::initializer_list<std::string_view> op_types) {
  return std::ranges::find(op_types, std::string_view(node.op_type)) != op_types.end();
}

bool is_one_of(const Node& node, std::initializer_list<std::string_view> op_types) {
  return node.domain.empty() && is_named(node, op_types);
}

}  // namespace

bool is_commutative(const Node& node) {
  // Before opset 7 attributes said which operand broadcasts. Max and Min tell 0 from -0 by position.
  return node.inputs.size() == 2 && !node.inputs[0].empty() && !node.inputs[1].empty() && node.attributes.empty() &&
         is_one_of(node, {"Add", "Mul", "Sum", "Equal", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"});
}

bool is_repeatable(const Node& node) {
  return node.domain.empty() && !node.op_type.starts_with("Random") &&
         !is_named(node, {"Bernoulli", "Multinomial", "Dropout"}) && subgraphs(node).empty();
}

bool reads_only_shape(const Node& node) { return is_one_of(node, {"Shape", "Size"}); }

bool is_bookkeeping(const Node& node) {
  return can_grow(node) ||
         is_one_of(node, {"Constant", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}) ||
         is_one_of(node, {"Transpose", "Concat", "Split", "Slice", "Gather", "QuantizeLinear", "DequantizeLinear"}) ||
         is_one_of(node, {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Sqrt", "Pow", "Floor", "Ceil", "Min"}) ||
         is_one_of(node, {"Max", "Reciprocal", "ReduceProd", "Equal", "Less", "Greater", "Not", "And", "Or", "Where"});
}

bool can_grow(const Node& node) { return is_one_of(node, {"ConstantOfShape", "Range", "Expand", "Tile"}); }

bool is_contraction(const Node& node) {
  // Other domains spell their variants with these words too: FusedMatMul, MatMulNBits, QLinearConv.
  const auto mentions = [&](std::string_view word) { return node.op_type.find(word) != std::string::npos; };
  return mentions("MatMul") || mentions("Gemm") || mentions("Conv") || is_standard(node, "Einsum");
}

bool decides_shape(const Node& node, size_t operand) {
  if (!node.domain.empty()) return false;
  if (operand == 0) return node.op_type == "ConstantOfShape";
  if (node.op_type == "Slice") return operand >= 3;
  if (node.op_type == "Pad") return operand != 2;
  if (node.op_type == "OneHot") return operand == 1;
  return node.op_type.starts_with("Reduce") || is_named(node, {"Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile",
                                                               "Split", "Resize", "Upsample", "TopK", "CumSum"});
}

}  // namespace onnxc::frontend
