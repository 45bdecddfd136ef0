#include "compiler/frontend/ops/attention.h"

#include <cmath>
#include <limits>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

Value share_heads(Value x, const Dim& heads) {
  if (x.dim(1) == heads) return x;
  const Dim repeats =
      exact_div(x.function(), heads, x.dim(1), "the query heads must divide among the key and value heads");
  const Value spread = unsqueeze(x, 2);
  return regroup(broadcast_to(spread, replacing(spread.shape(), 2, repeats)), replacing(x.shape(), 1, heads));
}

/// What the standard Attention hides, and what it adds to the scores. Each part broadcasts to them, or is null.
struct Masking {
  void require(Value allowed) { visible = visible ? both(visible, allowed) : allowed; }

  Value visible;
  /// Minus infinity where a key is not visible.
  Value bias;
  /// Whether a query has no key at all.
  Value empty_rows;
};

/// A mask may stop short of the last keys, which it then hides.
Value given_mask(Value mask, const Heads& heads) {
  require_rank_at_least(mask, 1);
  const Dim missing = heads.key.dim(2) - mask.dim(-1);
  require_at_most(mask.function(), 0, missing, "the mask has more keys than there are");
  const bool flags = mask.element() == ElementType::boolean;
  const Value values = flags ? mask : cast(mask, heads.query.element());
  const Index none(mask.rank(), 0);
  const Scalar hidden = Scalar::from_double(values.element(), flags ? 0 : minus_infinity);
  return fitting(pad(values, none, replacing(none, mask.rank() - 1, missing), hidden), heads.score_shape());
}

std::optional<int64_t> window_size(const Op& op, std::string_view name) {
  const int64_t size = op.opset() >= 25 ? op.attribute(name, -1) : -1;
  if (size < -1) fail("attribute {} must be -1 or more, but is {}", quote(name), size);
  return size < 0 || size > largest_dimension ? std::nullopt : std::optional(size);
}

/// `past` is null, or the keys that came before the node's own.
Masking masking_of(Op& op, const Heads& heads, Value past) {
  const Dim& queries = heads.query.dim(2);
  const Dim& keys = heads.key.dim(2);
  const Dim offset = past ? past.dim(2) : 0;
  const Value given = op.optional_input(3);
  const Value counts = op.opset() >= 24 ? op.optional_input(6) : Value();
  if (counts && past) fail("nonpad_kv_seqlen cannot be given together with past keys");
  const Value lengths = counts ? along_axis(cast(counts, ElementType::i64), heads.query, 0) : Value();
  // The queries are the last of a batch's keys if it has a length, and otherwise follow the past.
  const auto at_most_ahead = [&](int64_t distance) {
    if (!lengths) return causal_mask(op.function(), queries, keys, offset + distance);
    const Value from_end = unsqueeze(iota(op.function(), queries), 1) + int_scalar(op.function(), distance - queries);
    return is_at_most(iota(op.function(), keys), lengths + from_end);
  };
  Masking masking;
  if (given && given.element() == ElementType::boolean) masking.require(given_mask(given, heads));
  if (given && given.element() != ElementType::boolean) masking.bias = given_mask(given, heads);
  if (lengths) masking.require(is_below(iota(op.function(), keys), lengths));
  const std::optional<int64_t> left = window_size(op, "left_window_size");
  std::optional<int64_t> right = window_size(op, "right_window_size");
  if (op.flag("is_causal")) right = 0;
  if (right) masking.require(at_most_ahead(*right));
  if (left) masking.require(unary(ScalarOp::bit_not, at_most_ahead(-*left - 1)));
  const Value hidden = scalar_like(heads.query, minus_infinity);
  if (masking.visible) masking.bias = masked(masking.bias, masking.visible, hidden);
  if (given || lengths || (left && !provably_at_most(offset + queries, keys + *left)))
    masking.empty_rows = is_same(reduce(ReduceKind::max, masking.bias, {-1}), hidden);
  return masking;
}

/// The IR's zero_nan_rows would also hide the NaNs that come from the inputs.
Value zero_where(Value condition, Value x) { return condition ? select(condition, scalar_like(x, 0), x) : x; }

/// The result, and the stage of the scores that the attribute asks for.
Values attend_in_stages(const Op& op, const Heads& heads, double scale, const Masking& masking) {
  const Value scores = scores_of(heads, scale);
  const Value capped = soft_cap(scores, op.attribute("softcap", 0.0F));
  Value biased = plus_optional(capped, masking.bias);
  if (masking.visible) biased = select(masking.visible, biased, minus_infinity);
  const Value weights = zero_where(masking.empty_rows, softmax(biased, 3));
  const Values stages = {scores, capped, biased, weights};
  const int64_t mode = op.attribute("qk_matmul_output_mode", 0);
  if (mode < 0 || mode >= std::ssize(stages))
    unimplemented("attribute \"qk_matmul_output_mode\" is {}, which is not supported", mode);
  return {matmul(weights, heads.value), stages[mode]};
}

/// Rows are zeroed after the heads are merged, which the fused kernel does as it writes.
Value attend_fused(const Heads& heads, double scale, const Masking& masking, bool merged) {
  const Value y = attend(heads, scale, masking.bias, masking.visible);
  if (!merged) return zero_where(masking.empty_rows, y);
  if (!masking.empty_rows) return merge_heads(y);
  const Value empty_rows = broadcast_to(masking.empty_rows, replacing(y.shape(), 3, 1));
  return regroup(zero_where(swap_axes(empty_rows, 1, 2), swap_axes(y, 1, 2)),
                 {y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
}

Values attention(Op& op) {
  const bool merged = op.input(0).rank() == 3;
  const auto heads_of = [&](size_t k, std::string_view count) {
    return merged ? split_heads(op.input(k, 3), op.required<int64_t>(count)) : op.input(k, 4);
  };
  const Value past = op.optional_input(4);
  const Value query = heads_of(0, "q_num_heads");
  const Value keys = appended(past, heads_of(1, "kv_num_heads"));
  const Value values = appended(op.optional_input(5), heads_of(2, "kv_num_heads"));
  // A precision below that of the heads would only add rounding.
  const bool doubles = op.element_type("softmax_precision", ElementType::f32) == ElementType::f64;
  const Heads heads = Heads{doubles ? cast(query, ElementType::f64) : query, keys, values}.matched();
  const Masking masking = masking_of(op, heads, past);
  const auto* given_scale = op.find<float>("scale");
  const double scale = given_scale != nullptr ? *given_scale : attention_scale(op, heads.query);
  const ElementType type = query.element();
  if (op.attribute("softcap", 0.0F) <= 0 && !op.wants_output(3))
    return {cast(attend_fused(heads, scale, masking, merged), type), keys, values};
  const Values results = attend_in_stages(op, heads, scale, masking);
  return {cast(merged ? merge_heads(results[0]) : results[0], type), keys, values, cast(results[1], type)};
}

Value rotary_embedding(Op& op) {
  const Value x = op.input(0);
  const Value positions = op.optional_input(3);
  const auto table = [&](size_t k) { return positions ? gather(op.input(k, 2), positions, 0) : op.input(k, 3); };
  const Dim heads = x.rank() == 3 ? op.required<int64_t>("num_heads") : 1;
  const Value cosines = table(1);
  const int64_t rotated = op.attribute("rotary_embedding_dim", 0);
  require_rank_at_least(x, 3);
  require_equal(op.function(), 2 * cosines.dim(-1), rotated > 0 ? rotated : floor_div(x.dim(-1), heads),
                "the caches must have an entry for each rotated pair");
  return rotate_input(x, heads, cosines, table(2), op.flag("interleaved"));
}

}  // namespace

Value split_heads(Value x, const Dim& heads) {
  if (x.rank() != 3) fail("a tensor with merged heads must have rank 3, but is {}", x.type().to_string());
  const Dim size = exact_div(x.function(), x.dim(2), heads, "the hidden size must divide among the heads");
  return swap_axes(regroup(x, {x.dim(0), x.dim(1), heads, size}), 1, 2);
}

Value merge_heads(Value x) { return regroup(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Heads Heads::matched() const {
  require_float(query);
  const Value keys =
      with_shape(key, {query.dim(0), key.dim(1), key.dim(2), query.dim(3)}, "the keys do not fit the queries");
  const Value values = with_shape(value, replacing(keys.shape(), 3, value.dim(3)), "the values do not fit the keys");
  const Value queries = widened(query);
  return {queries, share_heads(cast(keys, queries.element()), query.dim(1)),
          share_heads(cast(values, queries.element()), query.dim(1))};
}

double attention_scale(const Op& op, Value query) {
  const double scale = op.attribute("scale", 0.0F);
  return scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(fixed_size(query.dim(-1), "the size of a head")));
}

Value attend(const Heads& heads, double scale, Value bias, Value visible) {
  Values operands = {heads.query, heads.key, heads.value};
  if (bias) operands.push_back(fitting(bias, heads.score_shape()));
  if (visible) operands.push_back(fitting(visible, heads.score_shape()));
  return heads.query.function().make(Attention{scale, false}, operands);
}

Value scores_of(const Heads& heads, double scale) { return matmul(heads.query, swap_axes(heads.key, 2, 3)) * scale; }

Value soft_cap(Value scores, double cap) { return cap > 0 ? unary(ScalarOp::tanh, scores / cap) * cap : scores; }

Value causal_mask(ir::Function& function, const Dim& queries, const Dim& keys, const Dim& offset) {
  Formula formula(function, {queries, keys});
  return formula.finish(less_equal(formula.index(1), formula.index(0) + offset));
}

Value masked(Value bias, Value allowed, Value fill) {
  return select(allowed, bias ? bias : scalar_like(fill, 0), fill);
}

Value appended(Value past, Value fresh) { return past ? concat({past, fresh}, 2) : fresh; }

Value rotate(Value heads, Value cosines, Value sines, bool interleaved) {
  const Value x = widened(heads);
  const Dim& pairs = cosines.dim(-1);
  require_at_most(x.function(), 2 * pairs, x.dim(3), "the rotated part must fit in a head");
  const auto table = [&](Value given) {
    if (given.rank() != 3) fail("there must be a position for each batch and token");
    return fitting(unsqueeze(cast(given, x.element()), 1), replacing(x.shape(), 3, pairs));
  };
  const Dim step = interleaved ? 2 : 1;
  const Value first = slice(x, 3, 0, pairs, step);
  const Value second = slice(x, 3, interleaved ? Dim(1) : pairs, pairs, step);
  const Value cosine = table(cosines);
  const Value sine = table(sines);
  const Value turned_first = first * cosine - second * sine;
  const Value turned_second = first * sine + second * cosine;
  Values parts = {turned_first, turned_second};
  if (interleaved) {
    parts = {regroup(concat({unsqueeze(turned_first, 4), unsqueeze(turned_second, 4)}, 4),
                     replacing(x.shape(), 3, 2 * pairs))};
  }
  if (2 * pairs != x.dim(3)) parts.push_back(slice(x, 3, 2 * pairs, x.dim(3) - 2 * pairs));
  return cast(concat(parts, 3), heads.element());
}

Value rotate_input(Value x, const Dim& heads, Value cosines, Value sines, bool interleaved) {
  if (x.rank() == 4) return rotate(x, cosines, sines, interleaved);
  return merge_heads(rotate(split_heads(x, heads), cosines, sines, interleaved));
}

void add_attention(Table& table) {
  table.add("Attention", since(23), attention);
  table.add("RotaryEmbedding", since(23), rotary_embedding);
}

}  // namespace onnxc::frontend::ops
