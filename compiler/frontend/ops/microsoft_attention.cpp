#include <limits>

#include "compiler/frontend/ops/attention.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/quantization.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

constexpr float usual_mask_value = -10000;

Value lowest_bias(const Heads& heads) { return scalar_like(heads.query, std::numeric_limits<float>::lowest()); }

/// Which keys count, from a length for each batch, then perhaps a start for each; or from a flag for each key.
Value visible_keys(Value mask, const Heads& heads) {
  if (mask.rank() == 2) return is_above(regroup(mask, {mask.dim(0), 1, 1, mask.dim(1)}), 0);
  if (mask.rank() == 3) return is_above(unsqueeze(mask, 1), 0);
  if (mask.rank() != 1) unimplemented("a mask of {} is not supported", mask.type().to_string());
  const Value keys = iota(mask.function(), heads.key.dim(2));
  const auto limits = [&](Value part) { return along_axis(cast(part, ElementType::i64), heads.query, 0); };
  const Dim& batch = heads.query.dim(0);
  if (mask.dim(0) != 2 * batch) return is_below(keys, limits(mask));
  return both(is_below(keys, limits(slice(mask, 0, 0, batch))), is_at_most(limits(slice(mask, 0, batch, batch)), keys));
}

/// In ONNX Runtime the last query sees every key, also where there are more new keys than queries.
Value earlier_keys(const Heads& heads, const Dim& past_length) {
  ir::Function& function = heads.query.function();
  const Dim& queries = heads.query.dim(2);
  const Dim& keys = heads.key.dim(2);
  const Value causal = causal_mask(function, queries, keys, past_length);
  if (provably_at_most(keys, past_length + queries)) return causal;
  return either(causal, unsqueeze(is_same(iota(function, queries), int_scalar(function, queries - 1)), 1));
}

/// What Attention and MultiHeadAttention do once they have their heads. The result has them merged.
Value attend_with_mask(const Op& op, const Heads& given, Value mask, Value extra_bias, const Dim& past_length) {
  const Heads heads = given.matched();
  Value bias;
  if (mask)
    bias = masked({}, visible_keys(mask, heads),
                  scalar_like(heads.query, op.attribute("mask_filter_value", usual_mask_value)));
  if (op.flag("unidirectional")) {
    bias = masked(bias, earlier_keys(heads, past_length), lowest_bias(heads));
  }
  if (extra_bias) bias = plus_optional(widened(extra_bias), bias);
  return cast(merge_heads(attend(heads, attention_scale(op, heads.query), bias)), given.query.element());
}

/// From the projection of the input to queries, keys and values side by side.
Values self_attention(const Op& op, Value projected, Value mask, Value past, Value extra_bias) {
  op.refuse_flags({"do_rotary", "past_present_share_buffer"});
  const Dim count = op.required<int64_t>("num_heads");
  Shape sizes = to_shape(op.attribute("qkv_hidden_sizes", Ints()));
  if (sizes.empty()) sizes.assign(3, floor_div(projected.dim(2), 3));
  if (sizes.size() != 3) fail("attribute \"qkv_hidden_sizes\" must have 3 values");
  const Values parts = split_into(projected, 2, sizes);
  const Values pasts = past ? split_into(past, 0, {1, 1}) : Values();
  const auto with_past = [&](size_t k) {
    return appended(past ? squeeze(pasts[k - 1], 0) : Value(), split_heads(parts[k], count));
  };
  const Heads heads = {split_heads(parts[0], count), with_past(1), with_past(2)};
  const Value y = attend_with_mask(op, heads, mask, extra_bias, past ? past.dim(3) : 0);
  return {y, op.wants_output(1) ? concat({unsqueeze(heads.key, 0), unsqueeze(heads.value, 0)}, 0) : Value()};
}

Values attention(Op& op) {
  const Value product = matmul(op.input(0, 3), op.input(1, 2));
  return self_attention(op, plus_optional(product, op.optional_input(2)), op.optional_input(3), op.optional_input(4),
                        op.optional_input(5));
}

Values quantized_attention(Op& op) {
  const Quantized x = {op.input(0, 3), op.input(3), op.optional_input(6)};
  const Quantized weights = {op.input(1, 2), op.input(4), op.optional_input(7)};
  return self_attention(op, scaled_matmul(x, weights) + op.input(2), op.optional_input(5), op.optional_input(8), {});
}

Values multi_head_attention(Op& op) {
  const Dim count = op.required<int64_t>("num_heads");
  // Packed inputs are [batch, sequence, heads, 3 or 2, size].
  Values parts;
  for (size_t k = 0; k < 3; ++k) {
    const Value given = op.optional_input(k);
    if (given && given.rank() != 5) parts.push_back(given);
    if (!given || given.rank() != 5) continue;
    for (const Value part : split_into(given, 3, Shape(3 - k, 1)))
      parts.push_back(merge_heads(swap_axes(squeeze(part, 3), 1, 2)));
  }
  if (parts.size() != 3) fail("a query, a key and a value must be given");
  Shape widths;
  for (const Value part : parts)
    widths.push_back(part.rank() == 4 ? part.dim(1) * part.dim(3)
                                      : product(axes_of(part.shape(), std::min<int64_t>(2, part.rank()))));
  const Values biases = op.optional_input(3) ? split_into(op.input(3, 1), 0, widths) : Values(3);
  // Keys and values that come as heads have their bias already.
  const auto heads_of = [&](size_t k) {
    return parts[k].rank() == 4 ? parts[k] : split_heads(plus_optional(parts[k], biases[k]), count);
  };
  const Value past = op.optional_input(6);
  const Heads heads = {heads_of(0), appended(past, heads_of(1)), appended(op.optional_input(7), heads_of(2))};
  return {attend_with_mask(op, heads, op.optional_input(4), op.optional_input(5), past ? past.dim(2) : 0), heads.key,
          heads.value};
}

/// Each batch has `starts` positions of the past, then the fresh ones, then zeros.
Value updated_cache(Value past, Value fresh, Value starts, const Dim& length) {
  Formula formula(fresh.function(), replacing(fresh.shape(), 2, length));
  const Expr start = formula.read(starts, {formula.index(0)});
  const std::vector<Expr> index = as_exprs(formula.index());
  const Expr later = read_or_zero(formula, fresh, replacing(index, 2, index[2] - start));
  if (!past) return formula.finish(later);
  const Value cache =
      with_shape(past, replacing(fresh.shape(), 2, past.dim(2)), "the past does not fit the keys and values");
  const Expr earlier = Expr::checked(less_equal(start, cache.dim(2)), read_or_zero(formula, cache, index),
                                     "the past is shorter than seqlens_k says");
  return formula.finish(select(less(index[2], start), earlier, later));
}

/// As updated_cache(), but what `past` holds after the new positions stays, so that this can be done in its memory.
Value extended_cache(Value past, Value fresh, Value starts, const Dim& length) {
  ir::Function& function = fresh.function();
  const Value cache =
      with_shape(past, replacing(fresh.shape(), 2, past.dim(2)), "the past does not fit the keys and values");
  const Value longer =
      concat({cache, zeros(function, cache.element(), replacing(cache.shape(), 2, length - cache.dim(2)))}, 2);
  Formula formula(function, fresh.shape());
  const std::vector<Dim>& index = formula.index();
  const Expr start = formula.read(starts, {index[0]});
  const Expr fits = less_equal(start, cache.dim(2)) && less_equal(start + fresh.dim(2), length);
  const Expr position =
      start * fresh.dim(3) + (((index[0] * fresh.dim(1) + index[1]) * length + index[2]) * fresh.dim(3) + index[3]);
  const Value positions =
      formula.finish(Expr::checked(fits, position, "seqlens_k does not fit the past and the total length"));
  return function.make(ir::Scatter{.distinct = true}, {longer, positions, fresh});
}

Heads grouped_heads(Op& op) {
  const Dim queries = op.required<int64_t>("num_heads");
  const Dim keys = op.required<int64_t>("kv_num_heads");
  if (op.optional_input(1))
    return {split_heads(op.input(0), queries), split_heads(op.input(1), keys), split_heads(op.input(2), keys)};
  const Values parts = split_into(split_heads(op.input(0), queries + 2 * keys), 1, {queries, keys, keys});
  return {parts[0], parts[1], parts[2]};
}

/// With a soft cap, or with a sink: a further score for each head, which takes its share of the softmax.
Value attend_with_sink(const Op& op, const Heads& heads, Value bias, Value sink) {
  const Value scores =
      soft_cap(scores_of(heads, attention_scale(op, heads.query)), op.attribute("softcap", 0.0F)) + bias;
  if (!sink) return matmul(softmax(scores, 3), heads.value);
  const Value weights = softmax(concat({scores, broadcast_to(sink, replacing(scores.shape(), 3, 1))}, 3), 3);
  return matmul(slice(weights, 3, 0, scores.dim(3)), heads.value);
}

Value grouped_bias(Op& op, const Heads& heads, Value positions, Value totals) {
  const Value keys = iota(op.function(), heads.key.dim(2));
  const Value own = regroup(positions, {positions.dim(0), 1, positions.dim(1), 1});
  const bool causal = op.flag("causal", true);
  Value visible = is_below(keys, along_axis(totals, heads.query, 0));
  if (causal) visible = both(is_at_most(keys, own), visible);
  if (const int64_t window = op.attribute("local_window_size", -1); window >= 0) {
    if (!causal) fail("a local window needs causal attention");
    visible = both(visible, is_below(own - keys, static_cast<double>(window)));
  }
  Value bias = op.optional_input(10) ? widened(op.input(10, 4)) : Value();
  if (bias)
    bias = pad(bias, Shape(4, 0), Shape{0, 0, 0, keys.dim(0) - bias.dim(3)}, Scalar::from_int(bias.element(), 0));
  return masked(bias, visible, lowest_bias(heads));
}

/// On a first prompt ONNX Runtime reads only the very first position, and counts on from it in every batch.
Value given_positions(Value ids, const Dim& tokens, const Dim& total) {
  ir::Function& function = ids.function();
  const Value listed =
      with_shape(cast(ids, ElementType::i64), {ids.dim(0), tokens}, "there must be a position for each token");
  const Value is_first_prompt = is_same(int_scalar(function, tokens), int_scalar(function, total));
  const Value first = gather(flattened(listed), int_scalar(function, 0), 0);
  return select(is_first_prompt, first + iota(function, tokens), listed);
}

Values group_query_attention(Op& op) {
  op.refuse_flags({"qk_output", "kv_cache_bit_width", "sliding_window_cache"});
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) static_cast<void>(op.choice(name, {"NONE"}));
  Heads given = grouped_heads(op);
  const Dim tokens = given.query.dim(2);
  require_equal(op.function(), given.key.dim(2), tokens, "there must be a new key for each query");
  const Dim total = size_in(op.input(6), "total_sequence_length");
  const Value totals = reshape(cast(op.input(5), ElementType::i64), {given.query.dim(0)}) + 1;
  // A first prompt is padded on the right, and so starts at 0 in every batch.
  const Value starts = maximum(totals - size_as(totals, tokens), 0);
  const Value positions = unsqueeze(starts, 1) + iota(op.function(), tokens);
  const Value rotary_positions = op.optional_input(9) ? given_positions(op.input(9, 2), tokens, total) : positions;
  // The tables may be given without do_rotary.
  if (const Values tables = {op.optional_input(7), op.optional_input(8)}; op.flag("do_rotary")) {
    const Value cosines = gather(op.input(7, 2), rotary_positions, 0);
    const Value sines = gather(op.input(8, 2), rotary_positions, 0);
    for (Value* part : {&given.query, &given.key}) *part = rotate(*part, cosines, sines, op.flag("rotary_interleaved"));
  }
  const Dim length = op.optional_input(3) ? max(total, op.input(3, 4).dim(2)) : total;
  const auto update = op.flag("past_present_share_buffer") && op.optional_input(3) && op.optional_input(4)
                          ? extended_cache
                          : updated_cache;
  given.key = update(op.optional_input(3), given.key, starts, length);
  given.value = update(op.optional_input(4), given.value, starts, length);
  const Heads heads = given.matched();
  const Value bias = grouped_bias(op, heads, positions, totals);
  Value sink = along_axis(widened(op.optional_input(11)), heads.query, 1);
  if (!sink && op.attribute("smooth_softmax", 0) == 1) sink = scalar_like(bias, 0);
  const bool plain = !sink && op.attribute("softcap", 0.0F) <= 0;
  const Value y =
      plain ? attend(heads, attention_scale(op, heads.query), bias) : attend_with_sink(op, heads, bias, sink);
  return {cast(merge_heads(y), given.query.element()), given.key, given.value};
}

Value rotary_embedding(Op& op) {
  op.refuse_flags({"is_packed_batching"});
  const Value x = op.input(0);
  require_rank_at_least(x, 3);
  Value positions = cast(op.input(1), ElementType::i64);
  if (positions.rank() < 2) positions = unsqueeze(iota(op.function(), x.dim(-2)) + as_scalar(positions), 0);
  const int64_t rotated = op.attribute("rotary_embedding_dim", 0);
  const Dim pairs = rotated > 0 ? rotated / 2 : op.input(2, 2).dim(1);
  const auto table = [&](size_t k) {
    require_at_most(op.function(), pairs, op.input(k, 2).dim(1), "the caches must have an entry for each rotated pair");
    return slice(gather(op.input(k), positions, 0), -1, 0, pairs);
  };
  const int64_t count = op.attribute("num_heads", 0);
  const Value cosines = table(2);
  return rotate_input(x, count > 0 ? count : floor_div(x.dim(-1), 2 * pairs), cosines, table(3),
                      op.flag("interleaved"));
}

}  // namespace

void add_microsoft_attention(Table& table) {
  table.add("Attention", microsoft, attention).except("do_rotary, a shared past buffer, a mask of rank 4");
  table.add("QAttention", microsoft, quantized_attention).except("do_rotary, a shared past buffer, a mask of rank 4");
  table.add("MultiHeadAttention", microsoft, multi_head_attention).except("a shared past buffer, the output qk");
  table.add("GroupQueryAttention", microsoft, group_query_attention)
      .shaped_by({6})
      .except("a quantized or sliding cache, norms of queries and keys, query_seqlens, the output qk");
  table.add("RotaryEmbedding", microsoft, rotary_embedding).except("packed batching");
}

}  // namespace onnxc::frontend::ops
