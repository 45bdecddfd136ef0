#include "compiler/frontend/ops/activation.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/linear.h"
#include "compiler/frontend/ops/normalization.h"
#include "compiler/frontend/ops/quantization.h"
#include "compiler/frontend/ops/window.h"

// The fused operators of ONNX Runtime's optimizer, taken apart again.

namespace onnxc::frontend::ops {
namespace {

constexpr float bert_epsilon = 1e-12F;

Value biased_activation(Op& op, ScalarOp activation) {
  const Value x = op.input(0);
  const Value bias = op.optional_input(1);
  return unary(activation, bias ? x + fitting(bias, x.shape()) : x);
}

Value fused_matmul(Op& op) {
  const auto operand = [&](size_t k, std::string_view batch_second, std::string_view transposed) {
    Value x = op.input(k);
    if (op.flag(batch_second)) x = move_axis(x, 0, -2);
    return op.flag(transposed) && x.rank() > 1 ? swap_axes(x, -2, -1) : x;
  };
  const Value a = operand(0, "transBatchA", "transA");
  const Value y = matmul(a, operand(1, "transBatchB", "transB"));
  const float alpha = op.attribute("alpha", 1.0F);
  return alpha == 1 ? y : y * alpha;
}

Value fused_conv(Op& op) {
  Value y = convolve(op, op.input(0), op.input(1));
  y = plus_optional(y, along_axis(op.optional_input(2), y, 1));
  y = plus_optional(y, op.optional_input(3));
  const auto* name = op.find<std::string>("activation");
  if (name == nullptr) return y;
  const Activation& activation = activation_named(*name);
  std::vector<float> parameters = op.floats("activation_params");
  if (std::ssize(parameters) < activation.parameters) fail("attribute \"activation_params\" has too few values");
  parameters.resize(2);
  return activation.apply(y, parameters[0], parameters[1]);
}

Value fused_gemm(Op& op) {
  const auto* name = op.find<std::string>("activation");
  if (name == nullptr) return gemm(op);
  const Activation& activation = activation_named(*name);
  return activation.apply(gemm(op), op.attribute("activation_alpha", activation.alpha),
                          op.attribute("activation_beta", activation.beta));
}

/// From the differences themselves: a GEMM would cancel the digits of just the nearest neighbours.
Value pairwise_distances(Op& op) {
  const Value rows = op.input(0, 2);
  const Value others = op.input(1, 2);
  require_float(rows);
  if (others.element() != rows.element()) fail("both inputs must have one type");
  const Value columns =
      swap_axes(with_shape(others, {others.dim(0), rows.dim(1)}, "both inputs must have as many features"), 0, 1);
  Formula formula(op.function(), {rows.dim(0), others.dim(0)});
  const Value squares = formula.finish(Expr::reduce(ReduceKind::sum, rows.dim(1), [&](const Dim& k) {
    const Expr difference = formula.read(rows, {formula.index(0), k}) - formula.read(columns, {k, formula.index(1)});
    return difference * difference;
  }));
  return op.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? unary(ScalarOp::sqrt, squares) : squares;
}

Values skip_norm(Op& op, bool centered) {
  const Value x = op.input(0);
  require_rank_at_least(x, 1);
  const Value sum = plus_optional(x, op.optional_input(centered ? 4 : 3)) + fitting(op.input(1), x.shape());
  const Normalize settings = {x.rank() - 1, op.attribute("epsilon", bert_epsilon), centered};
  const Value y = layer_norm(sum, settings, op.input(2), centered ? op.optional_input(3) : Value());
  const Values statistics = op.wants_output(1) || op.wants_output(2) ? norm_statistics(sum, settings) : Values(2);
  return {y, statistics[0], statistics[1], sum};
}

/// The quantized form has no input of positions. Its inputs 2 to 6 have their scales from 8 on, and their zero points
/// from 13 on.
Values embed_norm(Op& op, bool quantized) {
  const auto real = [&](Value stored, size_t k) {
    return quantized ? dequantize(stored, as_scalar(op.input(k + 6)), as_scalar(op.input(k + 11))) : stored;
  };
  const auto rows = [&](size_t k, Value indices) { return real(gather(op.input(k, 2), indices, 0), k); };
  const Value ids = op.input(0, 2);
  const Value given = quantized ? Value() : op.optional_input(8);
  Value sum = rows(2, ids);
  sum = sum + fitting(rows(3, given ? given : iota(op.function(), ids.dim(1))), sum.shape());
  if (op.optional_input(1) || op.optional_input(4)) sum = sum + fitting(rows(4, op.input(1)), sum.shape());
  const Value scale = real(op.input(5), 5);
  const Value y = layer_norm(sum, {2, op.attribute("epsilon", bert_epsilon), true}, scale, real(op.input(6), 6));
  if (!op.optional_input(7)) return {y, zeros(op.function(), ElementType::i32, {ids.dim(0)}), sum};
  const Value mask = op.input(7, 2);
  return {y, flattened(reduce(ReduceKind::sum, cast(is_same(mask, scalar_like(mask, 1)), ElementType::i32), {1})), sum};
}

}  // namespace

void add_microsoft(Table& table) {
  table.add("Gelu", microsoft, [](Op& op) { return unary(ScalarOp::gelu, op.input(0)); });
  table.add("BiasGelu", microsoft, [](Op& op) { return biased_activation(op, ScalarOp::gelu); });
  table.add("FastGelu", microsoft, [](Op& op) { return biased_activation(op, ScalarOp::gelu_tanh); });
  table.add("QuickGelu", microsoft,
            [](Op& op) { return activation_named("Swish").apply(op.input(0), op.attribute("alpha", 1.702F), 0); });
  table.add("FusedMatMul", microsoft, fused_matmul);
  table.add("TransposeMatMul", microsoft, fused_matmul);
  table.add("FusedConv", microsoft, fused_conv);
  table.add("FusedGemm", microsoft, fused_gemm);
  table.add("CDist", microsoft, pairwise_distances);
  table.add("SkipLayerNormalization", microsoft, [](Op& op) { return skip_norm(op, true); });
  table.add("SkipSimplifiedLayerNormalization", microsoft, [](Op& op) { return skip_norm(op, false); });
  table.add("EmbedLayerNormalization", microsoft, [](Op& op) { return embed_norm(op, false); });
  table.add("QEmbedLayerNormalization", microsoft, [](Op& op) { return embed_norm(op, true); });
}

}  // namespace onnxc::frontend::ops
