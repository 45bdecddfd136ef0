// The layers of state-space and linear-attention models, which carry a state of fixed size instead of a KV cache.

#include <cmath>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/region.h"

namespace onnxc::frontend::ops {
namespace {

/// [batch, tokens, heads * size] to [batch, tokens, heads, size], in f32 or wider.
Value by_head(Value x, const Dim& heads) {
  const Dim size = exact_div(x.function(), x.dim(2), heads, "the hidden size must divide among the heads");
  return regroup(widened(x), {x.dim(0), x.dim(1), heads, size});
}

/// Each head serves a run of `heads`.
Value shared_among(Value x, const Dim& heads) {
  const Dim repeats = exact_div(x.function(), heads, x.dim(2), "the numbers of heads must divide one another");
  return repeat_elements(x, 2, repeats, heads);
}

/// Each is [batch, tokens, state heads, ...], or one token of that.
struct Tokens {
  /// [queries of a state head, key size, 1].
  Value query;
  /// [key size, 1].
  Value key;
  /// [1, value size].
  Value value;
  /// [key size or 1, 1], or null: what the state is multiplied by first.
  Value retention;
  /// [1, 1], or null unless the delta rule holds.
  Value rate;
};

Tokens read_tokens(Op& op, const Dim& heads) {
  const Value first = op.input(0, 3);
  require_float(first);
  const auto input = [&](size_t k) {
    const Value x = op.input(k, 3);
    return with_shape(x, replacing(first.shape(), 2, x.dim(2)), "the inputs must have the same batch and tokens");
  };
  const int64_t query_heads = op.required<int64_t>("q_num_heads");
  Value query = by_head(first, query_heads);
  const Dim key_size = query.dim(3);
  if (query_heads < heads.value()) query = shared_among(query, heads);
  const Dim group = exact_div(op.function(), query.dim(2), heads, "the numbers of heads must divide one another");
  const Dim key_heads = exact_div(op.function(), input(1).dim(2), key_size, "the keys do not fit the queries");
  Tokens tokens = {regroup(query, {first.dim(0), first.dim(1), heads, group, key_size, 1}),
                   unsqueeze(shared_among(by_head(input(1), key_heads), heads), 4),
                   unsqueeze(by_head(input(2), heads), 3)};
  const std::string_view rule = op.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  // ONNX Runtime ignores a gate that the rule does not use.
  for (const size_t k : {4, 5}) op.item(k);
  if (rule.starts_with("gated"))
    tokens.retention = fitting(unsqueeze(unary(ScalarOp::exp, by_head(input(4), heads)), 4), tokens.key.shape());
  if (rule.ends_with("delta")) tokens.rate = unsqueeze(shared_among(by_head(input(5), input(5).dim(2)), heads), 4);
  return tokens;
}

/// The state is [batch, heads, key size, value size].
Value next_state(Value state, const Tokens& token) {
  const Value kept = times_optional(state, token.retention);
  const Value news =
      token.rate ? token.rate * (token.value - reduce(ReduceKind::sum, token.key * kept, {2})) : token.value;
  return kept + token.key * news;
}

/// Runs the recurrence token by token, with the state in f32.
Values linear_attention(Op& op) {
  ir::Function& function = op.function();
  const int64_t value_heads = op.opset() >= 29 ? op.attribute("v_num_heads", 0) : 0;
  const int64_t key_heads = op.required<int64_t>("kv_num_heads");
  const Dim heads = value_heads != 0 ? value_heads : key_heads;
  const Tokens all = read_tokens(op, heads);
  const Shape shape = {all.key.dim(0), heads, all.key.dim(3), all.value.dim(4)};
  const Value past = op.optional_input(3);
  const Value initial = past
                            ? with_shape(cast(past, all.key.element()), shape, "the past state does not fit the inputs")
                            : zeros(function, all.key.element(), shape);
  double scale = op.attribute("scale", 0.0F);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(fixed_size(shape[2], "the size of a head")));
  const ElementType state_type = (past ? past : op.input(0)).element();
  const bool keeps_states = op.opset() >= 29 && op.wants_output(2);
  const Values results = make_loop(int_scalar(function, all.key.dim(1)), {}, {initial}, [&](const LoopBody& loop) {
    const auto now = [&](Value x) { return x ? gather(loop.capture(x), loop.trip, 1) : Value(); };
    const Tokens token = {now(all.query), now(all.key), now(all.value), now(all.retention), now(all.rate)};
    const Value state = next_state(loop.carried.front(), token);
    const Value output = reduce(ReduceKind::sum, token.query * unsqueeze(state, 2), {3}) * scale;
    LoopStep step = {{state}, {regroup(output, {shape[0], product(axes_of(output.shape(), 1))})}, {}};
    if (keeps_states) step.stacked.push_back(cast(state, state_type));
    return step;
  });
  Values outputs = {cast(swap_axes(results[1], 0, 1), op.input(0).element()), cast(results[0], state_type)};
  if (keeps_states) outputs.push_back(swap_axes(results[2], 0, 1));
  return outputs;
}

/// `x` and `past`, which may be null, are [batch, channels, positions].
Values causal_conv(Op& op, Value x, Value past) {
  require_float(x);
  const Dim& channels = x.dim(1);
  const Value weights =
      with_shape(op.input(1, 3), {channels, 1, op.input(1, 3).dim(2)}, "there must be a kernel for each channel");
  const int64_t dilation = op.attribute("dilation", 1);
  if (dilation < 1 || dilation > largest_dimension)
    fail("attribute \"dilation\" is {}, which is out of range", dilation);
  require_at_most(op.function(), 1, weights.dim(2), "the kernel must not be empty");
  const Shape remembered = replacing(x.shape(), 2, (weights.dim(2) - 1) * dilation);
  const Value history = past ? with_shape(past, remembered, "the past state does not fit the input and the kernel")
                             : zeros(op.function(), x.element(), remembered);
  const Value padded = concat({history, x}, 2);
  const Conv depthwise = {{1}, {dilation}, {0}, {0}, fixed_size(channels, "the number of channels")};
  Value y = regroup(op.function().make(depthwise, {widened(padded), widened(weights)}), x.shape());
  y = plus_optional(y, along_axis(widened(op.optional_input(2)), y, 1));
  if (op.choice("activation", {"none", "silu", "swish"}) != "none") y = y * unary(ScalarOp::sigmoid, y);
  return {cast(y, x.element()), slice(padded, 2, x.dim(2), remembered[2])};
}

Values contrib_causal_conv(Op& op) {
  op.refuse_flags({"state_window", "state_update_capacity", "state_length", "input_channel_offset", "input_channels"});
  if (op.attribute("ndim", 1) != 1) unimplemented("attribute \"ndim\" is not supported, except as 1");
  if (op.attribute("state_channels_last", -1) != -1)
    unimplemented("attribute \"state_channels_last\" is not supported");
  if (!op.flag("channels_last")) return causal_conv(op, op.input(0, 3), op.optional_input(3));
  // The channels may take several axes.
  const auto channels_first = [](Value x) {
    if (!x) return x;
    require_rank_at_least(x, 3);
    return swap_axes(regroup(x, {x.dim(0), x.dim(1), product(axes_of(x.shape(), 2))}), 1, 2);
  };
  const Value x = channels_first(op.input(0));
  Values results = causal_conv(op, x, channels_first(op.optional_input(3)));
  for (Value& result : results)
    result = regroup(swap_axes(result, 1, 2), replacing(op.input(0).shape(), 1, result.dim(2)));
  return results;
}

}  // namespace

void add_linear_attention(Table& table) {
  table.add("LinearAttention", since(27), linear_attention);
  table
      .add("LinearAttention", microsoft,
           [](Op& op) {
             op.refuse_flags({"state_window"});
             return linear_attention(op);
           })
      .except("a window of states");
  table.add("CausalConvWithState", since(27),
            [](Op& op) { return causal_conv(op, op.input(0, 3), op.optional_input(3)); });
  table.add("CausalConvWithState", microsoft, contrib_causal_conv)
      .except("several spatial axes, a window of states, the attributes that only CUDA takes");
}

}  // namespace onnxc::frontend::ops
