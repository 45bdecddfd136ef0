#include "backends/cpu/kernels/attention_hidden_keys.h"

#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// With fewer keys, looking for hidden ones costs more than it can save.
constexpr int64_t fewest_keys_to_skip = 96;
/// A score this far below the greatest has the weight 0.
constexpr double vanishing_gap = 100;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Looking for hidden keys evaluates the bias twice more, which must be little beside the products.
bool has_cheap_bias(const ir::FusedAttention& op) {
  constexpr double most_cost = 16;
  if (op.bias.empty()) return false;
  const Shape shape = inputs_of(op).at(3).shape;
  return passes::formula_cost(op.bias, shape) <= most_cost * passes::high_estimate(product(shape));
}

}  // namespace

HiddenKeys::HiddenKeys(AttentionParts& parts)
    : parts_(parts),
      builder_(parts.builder),
      op_(parts.op),
      skips_(has_cheap_bias(op_) && op_.keys.range().max >= fewest_keys_to_skip),
      key_bound_(builder_, parts.vector(), 0),
      poison_(builder_, parts.vector(), 0) {}

void HiddenKeys::start_head() {
  key_bound_.set(0);
  poison_.set(0);
}

void HiddenKeys::observe(bool are_keys, const std::function<void(Store)>& evaluate, const Store& store) {
  // Totals of their own keep the rows from waiting for each other.
  const Variable bound(builder_, parts_.vector(), 0);
  const Variable poison(builder_, parts_.vector(), 0);
  evaluate([&](const Value& at, const Value& value) {
    store(at, value);
    if (skips_) poison.set(mul_add(value, 0, poison.get()));
    if (skips_ && are_keys) bound.set(greater(unary(Op::abs, value), bound.get()));
  });
  if (skips_) poison_.set(poison_.get() + poison.get());
  if (skips_ && are_keys) key_bound_.set(greater(bound.get(), key_bound_.get()));
}

Value HiddenKeys::bias_at(const Value& row, const Value& key) {
  Value bias;
  parts_.emitter.with_indices(parts_.row_axis, {row, key}, [&] { bias = parts_.emitter.emit(op_.bias); });
  return bias;
}

HiddenKeys::Range HiddenKeys::visible(const Range& rows, const std::function<Value()>& query_norm) {
  const Value keys = parts_.key_count();
  if (!skips_) return {0, keys};
  const Variable first(builder_, {Base::i64}, 0);
  const Variable end(builder_, {Base::i64}, keys);
  builder_.when(fewest_keys_to_skip <= keys, [&] {
    // Causal masks, windows and padding all hide one of these corners.
    const Value last_key = bias_at(rows.first, keys - 1);
    builder_.when(lesser(last_key, bias_at(rows.end - 1, 0)) < -vanishing_gap, [&] {
      first.set(keys);
      end.set(0);
      // No product is larger in size. It is NaN if a query, a key or a value is not finite.
      const Value bound =
          (query_norm() + fold_lanes(poison_.get(), std::plus())) * fold_lanes(key_bound_.get(), greater);
      const Value gap = mul_add(bound, 4, vanishing_gap);
      builder_.loop(rows.first, parts_.differs_by_row(op_.bias) ? rows.end : rows.first + 1, 1,
                    [&](const Value& row) { widen_to_visible(row, gap, first, end); });
    });
  });
  return {first.get(), lesser(end.get(), keys)};
}

/// A key is hidden only if its bias is far below another, so a wholly masked row hides none.
void HiddenKeys::widen_to_visible(const Value& row, const Value& gap, const Variable& first, const Variable& end) {
  const Value keys = parts_.key_count();
  const Variable largest(builder_, parts_.vector(), -infinity);
  parts_.evaluate_row(op_.bias, row, 0, keys, parts_.key_extent, -infinity,
                      [&](const Value& /*at*/, const Value& bias) { largest.set(greater(bias, largest.get())); });
  const Value top = fold_lanes(largest.get(), greater);
  // The last term is more than the rounding of a score.
  const Value threshold = top - gap - unary(Op::abs, top) * 1e-3;
  parts_.evaluate_row(op_.bias, row, 0, keys, parts_.key_extent, -infinity, [&](const Value& at, const Value& bias) {
    const Value visible = any(inverted(bias < threshold));
    first.set(select(visible, lesser(at, first.get()), first.get()));
    end.set(select(visible, greater(at + parts_.lanes, end.get()), end.get()));
  });
}

}  // namespace onnxc::backends::cpu
