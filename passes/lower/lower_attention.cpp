#include "passes/lower/lower_attention.h"

#include "compiler/ir/build.h"
#include "compiler/ir/formula.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

std::optional<Values> absorb_transpose(const Transpose& op, Value source) {
  const auto* attention = source.as<FusedAttention>();
  if (attention == nullptr || source.uses() != 1 || op.order.back() != source.rank() - 1) return std::nullopt;
  FusedAttention reordered = *attention;
  reordered.order = permuted(attention->order, op.order);
  return source.function().make_results(std::move(reordered), source.node().operands());
}

}  // namespace

FusedAttention fused_form(const Attention& op, const Values& operands, Formula& formula) {
  const Value query = operands[0];
  const Value key = operands[1];
  const auto read = [&](Value input, const Shape& shape) {
    return cast(formula.read_broadcast(input, indices_over(shape)), ElementType::f32);
  };
  FusedAttention fused{.shape = query.shape(),
                       .order = identity_permutation(query.rank()),
                       .keys = key.dim(-2),
                       .depth = key.dim(-1),
                       .zero_nan_rows = op.zero_nan_rows,
                       .query = read(query, query.shape()) * Expr::constant(ElementType::f32, op.scale),
                       .key = read(key, key.shape()),
                       .value = read(operands[2], operands[2].shape())};
  fused.shape.back() = operands[2].dim(-1);
  Shape scores = query.shape();
  scores.back() = fused.keys;
  if (operands.size() >= 4) fused.bias = read(operands[3], scores);
  if (operands.size() == 5) fused.mask = formula.read_broadcast(operands[4], indices_over(scores));
  return fused;
}

bool lower_attention(Function& function) {
  return function.rewrite([](const Node& node) -> std::optional<Values> {
    if (const auto* op = node.as<Transpose>()) return absorb_transpose(*op, node.operand(0));
    if (node.as<Attention>() == nullptr) return std::nullopt;
    if (node.result().element() == ElementType::f64) {
      remark_missed({node.result()}, "runs as plain loops, because there is no attention kernel for float64");
      return std::nullopt;
    }
    remark_applied({node.result()}, "runs as flash attention, which never stores all the scores");
    Formula formula(node.function(), {});
    FusedAttention fused = fused_form(*node.as<Attention>(), node.operands(), formula);
    return Values{cast(node.function().make(std::move(fused), formula.operands()), node.result().element())};
  });
}

}  // namespace onnxc::passes
