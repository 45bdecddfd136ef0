#include "compiler/frontend/ops/random.h"

#include <bit>
#include <limits>
#include <numbers>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/indexing.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/support/hash.h"

namespace onnxc::frontend::ops {
namespace {

/// SplitMix64's increment.
constexpr uint64_t golden_gamma = 0x9E3779B97F4A7C15;

Value word(Value beside, uint64_t bits) { return scalar(beside.function(), Scalar::from_bits(ElementType::u64, bits)); }

Value words(Value beside, uint64_t first, uint64_t second) {
  const Ints both = {static_cast<int64_t>(first), static_cast<int64_t>(second)};
  return constant(beside.function(), Tensor::from_ints(ElementType::u64, {2}, both));
}

Value shifted(Value bits, int count) { return map(ScalarOp::shift_right, {bits, word(bits, count)}); }

/// SplitMix64's finalizer.
Value mixed(Value bits) {
  const auto folded = [](Value x, int count) { return map(ScalarOp::bit_xor, {x, shifted(x, count)}); };
  bits = folded(bits, 30) * word(bits, 0xBF58476D1CE4E5B9);
  return folded(folded(bits, 27) * word(bits, 0x94D049BB133111EB), 31);
}

/// The numbers of one node in one trip of one run.
class Stream {
 public:
  Stream(const Op& op, std::optional<uint64_t> seed) {
    const Value key = op.random_key();
    start_ = seed ? pick(key, 0, 1) + word(key, hash_combine(0, *seed)) : pick(key, 0, 0);
  }

  /// u64, and independent of those of earlier calls.
  Value bits(const Shape& shape) {
    start_ = mixed(start_ + word(start_, golden_gamma));
    const Value positions = regroup(cast(iota(start_.function(), product(shape)), ElementType::u64), shape);
    return mixed(positions * word(start_, golden_gamma) + start_);
  }

  /// In [0, 1): f64 for that `type`, and f32 for any other.
  Value uniform(const Shape& shape, ElementType type) {
    if (type == ElementType::f64) return cast(cast(shifted(bits(shape), 11), ElementType::i64), type) * 0x1p-53;
    return as_f32(cast(shifted(bits(shape), 40), ElementType::i32)) * 0x1p-24;
  }

 private:
  Value start_;
};

Stream stream_of(const Op& op) {
  const auto* seed = op.find<float>("seed");
  return {op, seed != nullptr ? std::optional<uint64_t>(std::bit_cast<uint32_t>(*seed)) : std::nullopt};
}

Value uniform(const Op& op, const Shape& shape, ElementType type) {
  const double low = op.attribute("low", 0.0F);
  return stream_of(op).uniform(shape, type) * (op.attribute("high", 1.0F) - low) + low;
}

/// By the Box-Muller transform.
Value normal(const Op& op, const Shape& shape, ElementType type) {
  Stream stream = stream_of(op);
  const Value radius = unary(ScalarOp::sqrt, unary(ScalarOp::log, 1 - stream.uniform(shape, type)) * -2);
  const Value standard = radius * unary(ScalarOp::cos, stream.uniform(shape, type) * (2 * std::numbers::pi));
  return standard * op.attribute("scale", 1.0F) + op.attribute("mean", 0.0F);
}

template <Value (*distribution)(const Op&, const Shape&, ElementType), bool like>
Value random(Op& op) {
  const ElementType type = op.element_type("dtype", like ? op.input(0).element() : ElementType::f32);
  if (!is_float(type)) fail("random numbers cannot be {}", long_name(type));
  const Shape shape =
      like ? op.input(0).shape() : sizes_in(int_list(op.function(), op.required<Ints>("shape")), "shape");
  return cast(distribution(op, shape, type), type);
}

Value bernoulli(Op& op) {
  const Value given = op.input(0);
  require_float(given);
  const Value probabilities = widened(given);
  const Value drawn = is_below(stream_of(op).uniform(given.shape(), probabilities.element()), probabilities);
  return cast(drawn, op.element_type("dtype", given.element()));
}

/// The running sums of the classes' weights, in fixed point. Those sums are exact, so a class without weight is never
/// drawn. As in ONNX Runtime, that includes any whose logit is not finite.
Value cumulative_weights(Value logits) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr double greatest_weight = 0x1p31;
  const Value finite = is_below(unary(ScalarOp::abs, logits), infinity);
  const Value greatest = reduce(ReduceKind::max, select(finite, logits, -infinity), {1});
  const Value weights = select(finite, unary(ScalarOp::exp, logits - greatest) * greatest_weight, 0);
  return logits.function().make(Scan{ReduceKind::sum, 1}, {cast(weights, ElementType::i64)});
}

/// For each of `targets`, the first place in its row of `sums` that holds more, or else the last.
Value first_above(Value sums, Value targets) {
  // The launches of a binary search cost about as much as this many passes over a row.
  constexpr int64_t most_linear_searches = 64;
  ir::Function& function = sums.function();
  const Dim last = sums.dim(1) - 1;
  if (provably_at_most(targets.dim(1), most_linear_searches)) {
    const Value passed = is_at_most(unsqueeze(slice(sums, 1, 0, last), 1), unsqueeze(targets, 2));
    return squeeze(reduce(ReduceKind::sum, cast(passed, ElementType::i64), {2}), 2);
  }
  const auto filled_with = [&](const Dim& place) { return broadcast_to(int_scalar(function, place), targets.shape()); };
  const int64_t halvings = std::bit_width(std::min<uint64_t>(last.range().max, std::numeric_limits<uint32_t>::max()));
  return make_loop(int_scalar(function, halvings), {}, {filled_with(0), filled_with(last)}, [&](const LoopBody& loop) {
    const Value low = loop.carried[0];
    const Value high = loop.carried[1];
    const Value middle = (low + high) / 2;
    const Value passed = is_at_most(gather_elements(loop.capture(sums), middle, 1), loop.capture(targets));
    return LoopStep{{select(passed, minimum(middle + 1, high), low), select(passed, high, middle)}, {}, {}};
  })[0];
}

/// By inverse transform sampling.
Value multinomial(Op& op) {
  constexpr int fraction_bits = 31;
  const Value logits = op.input(0, 2);
  require_float(logits);
  require_at_most(op.function(), 1, logits.dim(1), "there must be a class to draw");
  const ElementType type = op.element_type("dtype", ElementType::i32);
  if (type != ElementType::i32 && type != ElementType::i64) fail("samples cannot be {}", long_name(type));
  const int64_t samples = op.attribute("sample_size", 1);
  if (samples < 1) fail("attribute \"sample_size\" must be positive");
  const Value sums = cumulative_weights(widened(logits));
  const Value total = cast(slice(sums, 1, logits.dim(1) - 1, 1), ElementType::u64);
  const Value fraction = shifted(stream_of(op).bits({logits.dim(0), samples}), 64 - fraction_bits);
  // `total * fraction`, in two parts that cannot overflow.
  const Value low = map(ScalarOp::bit_and, {total, word(total, (uint64_t{1} << fraction_bits) - 1)});
  const Value targets = shifted(total, fraction_bits) * fraction + shifted(low * fraction, fraction_bits);
  return cast(first_above(sums, cast(targets, ElementType::i64)), type);
}

}  // namespace

Value key_of_trip(Value key, Value trip) {
  return mixed(key + cast(trip + 1, ElementType::u64) * word(key, golden_gamma));
}

Value key_of_node(Value key, const Node& node) {
  uint64_t name = 0;
  for (const std::string& output : node.outputs) name = hash_combine(name, hash_text(output));
  // The product makes the order of nested calls matter.
  return key * words(key, golden_gamma, 1) + words(key, name, 0);
}

Values dropped_out(Op& op, Value x, Value ratio) {
  require_float(x);
  const auto* seed = op.find<int64_t>("seed");
  Stream stream(op, seed != nullptr ? std::optional<uint64_t>(*seed) : std::nullopt);
  const Value wide = widened(x);
  Formula checking(op.function(), {});
  const Expr given = checking.read(cast(ratio, wide.element()), {});
  const Value share = checking.finish(Expr::checked(less_equal(like(given, 0), given) && less(given, like(given, 1)),
                                                    given, "the ratio must be at least 0 and below 1"));
  const Value kept = is_at_most(share, stream.uniform(x.shape(), wide.element()));
  return {cast(wide * (cast(kept, wide.element()) * (1 / (1 - share))), x.element()), kept};
}

void add_random(Table& table) {
  table.add("RandomNormal", since(1), random<normal, false>);
  table.add("RandomNormalLike", since(1), random<normal, true>);
  table.add("RandomUniform", since(1), random<uniform, false>);
  table.add("RandomUniformLike", since(1), random<uniform, true>);
  table.add("Bernoulli", since(15), bernoulli);
  table.add("Multinomial", since(7), multinomial);
}

}  // namespace onnxc::frontend::ops
