// Mixtures of experts. Each token picks a few experts, and only those are computed for it.
//
// The picks are sorted by expert and cut into tiles of equal height, so that all rows of a tile have one expert; the
// last tile of an expert is filled up with rows whose results nobody reads. A layer is then a batched product of the
// tiles with gathered matrices, which the pass pack-contractions turns into one grouped GEMM.

#include <limits>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/quantization.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

/// An estimate of what fetching and expanding an expert's weights for a tile costs, in rows of the product.
constexpr double tile_overhead_rows = 8;
/// At this height, that overhead is 3%.
constexpr int64_t tallest_tile = 256;

/// One linear layer of all experts, in f32.
struct Layer {
  /// [experts, outputs, inputs], or null if the layer is omitted.
  Value weights;
  /// [experts, outputs], or null.
  Value bias;
};

/// In ONNX Runtime's names, fc1, fc2 and fc3. The third is the linear half of a gated unit, unless fc1 holds both.
struct Layers {
  Layer first;
  Layer last;
  Layer beside;
};

/// [tokens, k] each.
struct Picks {
  Value experts;
  Value shares;
};

Picks pick_experts(const Op& op, Value logits, Value given_shares) {
  op.refuse_flags({"use_sparse_mixer"});
  const Dim k = op.attribute("k", 1);
  require_at_most(op.function(), 1, k, "k must be positive");
  require_at_most(op.function(), k, logits.dim(1), "k must not exceed the number of experts");
  // Among equals, ONNX Runtime takes the last.
  const Value experts = slice(op.function().make(Sort{}, {logits}), 1, logits.dim(1) - k, k);
  if (!op.flag("normalize_routing_weights"))
    return {experts, gather_elements(given_shares ? given_shares : softmax(logits, 1), experts, 1)};
  if (!given_shares) return {experts, softmax(gather_elements(logits, experts, 1), 1)};
  const Value shares = gather_elements(given_shares, experts, 1);
  const Value total = reduce(ReduceKind::sum, shares, {1});
  return {experts, select(is_above(unary(ScalarOp::abs, total), 0), shares / total, 0)};
}

Value tiles_for(Value counts, Value height) { return (counts + height - 1) / height; }

/// The height at which the tiles for these `counts` of picks cost least.
Dim tile_height(Value counts, const Dim& tokens) {
  const Value heights = unsqueeze(iota(counts.function(), max(min(tokens, tallest_tile), 1)) + 1, 1);
  const Value costs = reduce(ReduceKind::sum, tiles_for(counts, heights), {1}) * (heights + tile_overhead_rows);
  return size_in(arg_extreme(ReduceKind::min, costs, 0) + 1, "tile_rows", {1, tallest_tile});
}

struct Tiles {
  /// [tiles].
  Value experts;
  /// [tiles, rows].
  Value tokens;
  /// [tokens, k]: the row of each pick, counted through all tiles.
  Value rows;
};

/// `picked` is [tokens, k].
Tiles sort_into_tiles(Value picked, const Dim& expert_count) {
  ir::Function& function = picked.function();
  const Value experts = flattened(picked);
  const Dim& picks = experts.dim(0);
  const auto blank = [&](const Dim& size) { return zeros(function, ElementType::i64, {size}); };
  if (picked.dim(0) == 1) return {experts, unsqueeze(blank(picks), 1), regroup(iota(function, picks), picked.shape())};
  const auto starts = [](Value sizes) { return running(ReduceKind::sum, sizes, 0) - sizes; };
  const Value counts = scatter(blank(expert_count), experts, blank(picks) + 1, ReduceKind::sum);
  const Dim height = tile_height(counts, picked.dim(0));
  const Value tiles_each = tiles_for(counts, size_as(counts, height));
  const Dim tiles = size_in(reduce(ReduceKind::sum, tiles_each, {0}), "tiles");
  const Value filling_before = starts(tiles_each) * size_as(counts, height) - starts(counts);
  const Value order = function.make(Sort{}, {experts});
  const Value owners = gather(experts, order, 0);
  const Value rows = iota(function, picks) + gather(filling_before, owners, 0);
  const Value tile_experts = scatter(blank(tiles), rows / size_as(rows, height), owners);
  const Value tokens = scatter(blank(tiles * height), rows, order / size_as(order, picked.dim(1)));
  return {tile_experts, regroup(tokens, {tiles, height}), regroup(scatter(blank(picks), order, rows), picked.shape())};
}

Value apply_layer(const Layer& layer, Value x, Value experts) {
  if (!layer.weights) return {};
  const Value y = matmul(x, gather(swap_axes(layer.weights, 1, 2), experts, 0));
  if (!layer.bias) return y;
  const Value bias = with_shape(layer.bias, axes_of(layer.weights.shape(), 0, 2), "a bias does not fit its weights");
  return y + unsqueeze(gather(widened(bias), experts, 0), 1);
}

std::string_view activation_of(const Op& op) {
  return op.choice("activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
}

/// `beside` is the result of fc3, or null.
Value activate(const Op& op, Value x, Value beside) {
  enum Fusion : uint8_t { separate, interleaved, halves };
  const std::string_view name = activation_of(op);
  const int64_t fusion = op.attribute("swiglu_fusion", 0);
  const double alpha = op.attribute("activation_alpha", 1.0F);
  const double beta = op.attribute("activation_beta", 0.0F);
  const double limit = op.attribute("swiglu_limit", std::numeric_limits<float>::infinity());
  const bool limit_after = op.flag("swiglu_limit_after_activation");
  if (fusion < separate || fusion > halves) fail("attribute \"swiglu_fusion\" must be 0, 1 or 2, but is {}", fusion);
  if (name.ends_with("glu")) {
    if ((fusion == separate) != static_cast<bool>(beside))
      fail("{} needs either the weights fc3, or a \"swiglu_fusion\" of 1 or 2", name);
    if (fusion != separate) {
      const Dim width = exact_div(op.function(), x.dim(2), 2, "fc1 must have a gate for each linear unit");
      const int64_t step = fusion == interleaved ? 2 : 1;
      beside = slice(x, 2, fusion == interleaved ? 1 : width, width, step);
      x = slice(x, 2, 0, width, step);
    }
  }
  if (beside) beside = with_shape(beside, x.shape(), "fc3 must have as many outputs as fc1");
  if (name == "swiglu") {
    const Value gate = limit_after ? x : minimum(x, limit);
    const Value opened = gate * unary(ScalarOp::sigmoid, gate * alpha);
    return (limit_after ? minimum(opened, limit) : opened) * (clamp(beside, -limit, limit) + beta);
  }
  if (name.starts_with("relu")) x = maximum(x, 0);
  if (name == "relu2") x = x * x;
  if (name == "silu") x = x * unary(ScalarOp::sigmoid, x);
  if (name == "gelu" || name == "geglu") x = unary(ScalarOp::gelu_tanh, x);
  return times_optional(x, beside);
}

Value mix_experts(Op& op, const Layers& layers, Value given_shares) {
  const Value input = op.input(0);
  require_float(input);
  const Dim tokens = product(axes_of(input.shape(), 0, input.rank() - 1));
  const Dim& count = layers.first.weights.dim(0);
  for (const Layer& layer : {layers.last, layers.beside}) {
    if (layer.weights) require_equal(op.function(), layer.weights.dim(0), count, "all layers must have every expert");
  }
  const auto scores = [&](Value x) {
    return x ? with_shape(as_f32(x), {tokens, count}, "the router must score every expert for each token") : x;
  };
  const Picks picks = pick_experts(op, scores(op.input(1)), scores(given_shares));
  const Tiles tiles = sort_into_tiles(picks.experts, count);
  const Value x = gather(regroup(widened(input), {tokens, input.dim(-1)}), tiles.tokens, 0);
  const Value first = apply_layer(layers.first, x, tiles.experts);
  const Value hidden = activate(op, first, apply_layer(layers.beside, x, tiles.experts));
  const Value y = with_shape(apply_layer(layers.last, hidden, tiles.experts), x.shape(), "fc2 does not fit the input");
  const Value picked = gather(regroup(y, {y.dim(0) * y.dim(1), y.dim(2)}), tiles.rows, 0);
  const Value mixed = reduce(ReduceKind::sum, picked * unsqueeze(cast(picks.shares, y.element()), 2), {1});
  return cast(regroup(mixed, input.shape()), input.element());
}

Value float_experts(Op& op) {
  require_rank_at_least(op.input(0), 2);
  const Dim width = op.input(0).dim(-1);
  // Older files swap the sizes of the last two axes, but not the elements.
  const auto layer = [&](size_t k, int64_t axis_of_width) {
    const Value given = op.input(k, 3);
    const Dim other = exact_div(op.function(), given.dim(1) * given.dim(2), width, "the weights do not fit the input");
    const Shape shape = replacing(Shape{given.dim(0), other, other}, axis_of_width, width);
    return Layer{widened(regroup(given, shape)), op.optional_input(k + 1)};
  };
  return mix_experts(op, {layer(2, 2), layer(4, 1), op.optional_input(6) ? layer(6, 2) : Layer()}, {});
}

/// From the weights in input `k`, the scales and the bias after it, and the zero points in input `zero_points`.
Layer quantized_layer(Op& op, size_t k, size_t zero_points, int64_t bits) {
  const Value bytes = op.input(k, 3);
  const Dim &count = bytes.dim(0), &outputs = bytes.dim(1);
  const int64_t depth = fixed_size(bytes.dim(2), "the size of quantized weights") * values_in_byte(bits);
  const bool blocked = op.input(k + 1).rank() == 3;
  const int64_t block = blocked ? op.required<int64_t>("block_size") : depth;
  if (block < 1) fail("attribute \"block_size\" and the size of the weights must be positive");
  if (!blocked && op.attribute("block_size", 0) > 0) fail("with a \"block_size\", the scales must have rank 3");
  const Shape shape = blocked ? Shape{count, outputs, ceil_div(depth, block)} : Shape{count, outputs};
  const auto as_rows = [&](Value parameter) {
    return regroup(with_shape(parameter, shape, "there must be a scale and a zero point for each block"),
                   {count * outputs, ceil_div(depth, block)});
  };
  const Value scale = as_rows(op.input(k + 1));
  const Value given = op.optional_input(zero_points);
  const Quantized matrix = {unpacked(regroup(bytes, {count * outputs, bytes.dim(2)}), bits, depth), scale,
                            given ? as_rows(unpacked(given, bits, shape.back())) : middle_for_each(scale, bits)};
  return {regroup(dequantize_blocks(matrix, 1, block, allows_rounding(op)), {count, outputs, depth}),
          op.optional_input(k + 2)};
}

Value quantized_experts(Op& op) {
  require_rank_at_least(op.input(0), 2);
  if (const auto* type = op.find<std::string>("quant_type"); type != nullptr && *type != "int")
    unimplemented("only the \"quant_type\" \"int\" is supported");
  if (op.attribute("weights_prepacked", 0) > 0) unimplemented("prepacked weights are not supported");
  Ints bits;
  for (const char* name : {"fc1_expert_weight_bits", "fc2_expert_weight_bits", "fc3_expert_weight_bits"})
    bits.push_back(op.attribute(name, op.attribute("expert_weight_bits", 4)));
  const Layers layers = {quantized_layer(op, 2, 11, bits[0]), quantized_layer(op, 5, 12, bits[1]),
                         op.optional_input(8) ? quantized_layer(op, 8, 13, bits[2]) : Layer()};
  return mix_experts(op, layers, op.optional_input(14));
}

}  // namespace

void add_experts(Table& table) {
  table.add("MoE", microsoft, float_experts).except("the sparse mixer");
  table.add("QMoE", microsoft, quantized_experts)
      .except("the sparse mixer, weights of 3 bits or of floats, prepacked weights");
}

}  // namespace onnxc::frontend::ops
