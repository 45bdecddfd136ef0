#include "compiler/frontend/ops/attention.h"

#include <cmath>
#include <limits>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/reduction.h"

namespace onnxc::frontend::ops {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
/// A bias this low is a mask: it is the least negative of the values that exporters use for one.
constexpr double masking_bias = -1e4;

Value share_heads(Value x, const Dim& heads) {
  if (x.dim(1) == heads) return x;
  const Dim repeats =
      exact_div(x.function(), heads, x.dim(1), "the query heads must divide among the key and value heads");
  const Value spread = unsqueeze(x, 2);
  return regroup(broadcast_to(spread, replacing(spread.shape(), 2, repeats)), replacing(x.shape(), 1, heads));
}

/// A mask may stop short of the last keys, which it then hides.
Value given_bias(Value mask, const Heads& heads) {
  require_rank_at_least(mask, 1);
  const Value hidden = scalar_like(heads.query, minus_infinity);
  const Value bias = mask.element() == ElementType::boolean ? masked({}, mask, hidden) : cast(mask, hidden.element());
  const Dim missing = heads.key.dim(2) - mask.dim(-1);
  require_at_most(mask.function(), 0, missing, "the mask has more keys than there are");
  const Index none(mask.rank(), 0);
  return pad(bias, none, replacing(none, mask.rank() - 1, missing),
             Scalar::from_double(bias.element(), minus_infinity));
}

Value attention_bias(Op& op, const Heads& heads, const Dim& past_length) {
  const Value hidden = scalar_like(heads.query, minus_infinity);
  Value bias = op.optional_input(3) ? fitting(given_bias(op.input(3), heads), heads.score_shape()) : Value();
  if (op.flag("is_causal")) {
    bias = masked(bias, causal_mask(op.function(), heads.query.dim(2), heads.key.dim(2), past_length), hidden);
  }
  if (const Value lengths = op.opset() >= 24 ? op.optional_input(6) : Value()) {
    const Value limits = along_axis(cast(lengths, ElementType::i64), heads.query, 0);
    bias = masked(bias, is_below(iota(op.function(), heads.key.dim(2)), limits), hidden);
  }
  return bias;
}

/// The result, and the stage of the scores that the attribute asks for.
Values attend_in_stages(const Op& op, const Heads& heads, double scale, Value bias) {
  const double cap = op.attribute("softcap", 0.0F);
  const Value scores = scores_of(heads, scale);
  const Value biased = plus_optional(scores, bias);
  // The specification caps after adding the bias. What a mask hides must stay hidden all the same.
  const Value capped =
      bias && cap > 0 ? select(is_above(bias, masking_bias), soft_cap(biased, cap), biased) : soft_cap(biased, cap);
  const Value weights = softmax(capped, 3);
  const Values stages = {scores, biased, capped, weights};
  return {matmul(weights, heads.value),
          stages[normalized_axis(op.attribute("qk_matmul_output_mode", 0), std::ssize(stages))]};
}

Values attention(Op& op) {
  const bool merged = op.input(0).rank() == 3;
  const auto heads_of = [&](size_t k, std::string_view count) {
    return merged ? split_heads(op.input(k, 3), op.required<int64_t>(count)) : op.input(k, 4);
  };
  const Value past = op.optional_input(4);
  const Heads given = {heads_of(0, "q_num_heads"), appended(past, heads_of(1, "kv_num_heads")),
                       appended(op.optional_input(5), heads_of(2, "kv_num_heads"))};
  // Narrower precisions than that of the heads would only add rounding.
  const bool doubles = op.element_type("softmax_precision", ElementType::f32) == ElementType::f64;
  const Heads heads =
      Heads{doubles ? cast(given.query, ElementType::f64) : given.query, given.key, given.value}.matched();
  const Value bias = attention_bias(op, heads, past ? past.dim(2) : 0);
  const double scale = attention_scale(op, heads.query);
  const bool staged = op.wants_output(3) || op.attribute("softcap", 0.0F) > 0;
  const Values results = staged ? attend_in_stages(op, heads, scale, bias) : Values{attend(heads, scale, bias)};
  const ElementType type = op.input(0).element();
  return {cast(merged ? merge_heads(results.front()) : results.front(), type), given.key, given.value,
          cast(results.back(), type)};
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

Value attend(const Heads& heads, double scale, Value bias) {
  Values operands = {heads.query, heads.key, heads.value};
  if (bias) operands.push_back(fitting(bias, heads.score_shape()));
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
