#include "compiler/frontend/ops/normalization.h"

#include <algorithm>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

constexpr float usual_epsilon = 1e-5F;
constexpr float deviation_epsilon = 1e-9F;

Value square_root(Value x) { return unary(ScalarOp::sqrt, x); }

Normalize norm_settings(Op& op, bool centered) {
  return {op.axis(op.input(0).rank(), -1), op.attribute("epsilon", usual_epsilon), centered};
}

Values layer_normalization(Op& op) {
  const Value x = op.input(0);
  const Normalize settings = norm_settings(op, true);
  Values results = {layer_norm(x, settings, op.input(1), op.optional_input(2))};
  if (op.output_count() == 1) return results;
  for (const Value statistic : norm_statistics(x, settings)) {
    results.push_back(cast(statistic, op.element_type("stash_type", ElementType::f32)));
  }
  return results;
}

Values batch_normalization(Op& op) {
  const Value x = widened(op.input(0));
  require_float(x);
  require_rank_at_least(x, 1);
  const int64_t channel_axis = std::min<int64_t>(1, x.rank() - 1);
  const bool per_channel = op.opset() >= 9 || op.flag("spatial", true);
  const auto parameter = [&](size_t k) { return cast(op.input(k), x.element()); };
  const auto spread = [&](Value value) {
    return per_channel && x.rank() > 1 ? along_axis(value, x, channel_axis) : fitting(value, x.shape());
  };
  Value center = parameter(3);
  Value variance = parameter(4);
  Values results(1);
  // Before opset 7 the attribute was is_test, which converters also left out of models for inference.
  if (op.opset() < 7 ? !op.flag("is_test", true) : op.flag("training_mode")) {
    if (!per_channel) unimplemented("training is not supported unless attribute \"spatial\" is 1");
    Ints axes = identity_permutation(x.rank());
    std::erase(axes, 1);
    const Value deviation = x - mean(x, axes);
    center = flattened(mean(x, axes));
    variance = flattened(mean(deviation * deviation, axes));
    const double momentum = op.attribute("momentum", 0.9F);
    results.push_back(cast(parameter(3) * momentum + center * (1 - momentum), op.input(3).element()));
    results.push_back(cast(parameter(4) * momentum + variance * (1 - momentum), op.input(4).element()));
  }
  const Value scale = parameter(1) / square_root(variance + op.attribute("epsilon", usual_epsilon));
  const Value shift = parameter(2) - center * scale;
  const Value scaled = x * spread(scale);
  results[0] = cast(scaled + spread(shift), op.input(0).element());
  return results;
}

Value scale_channels(Op& op, Value normalized) {
  const auto parameter = [&](size_t k) { return along_axis(cast(op.input(k), normalized.element()), normalized, 1); };
  const Value scaled = normalized * parameter(1);
  return cast(scaled + parameter(2), op.input(0).element());
}

Value group_normalization(Op& op) {
  const Value x = op.input(0);
  const int64_t groups = op.required<int64_t>("num_groups");
  const Value y = normalize_groups(x, groups, op.attribute("epsilon", usual_epsilon));
  if (op.opset() >= 21) return scale_channels(op, y);
  const Value grouped = regroup(y, {x.dim(0), groups, floor_div(product(axes_of(x.shape(), 1)), groups)});
  return regroup(scale_channels(op, grouped), x.shape());
}

Value lp_normalization(Op& op) {
  const Value x = widened(op.input(0));
  require_float(x);
  const Ints axes = {op.axis(x.rank(), -1)};
  const int64_t p = op.attribute("p", 2);
  if (p != 1 && p != 2) fail("attribute \"p\" must be 1 or 2, but is {}", p);
  const Value norm = p == 1 ? reduce(ReduceKind::sum, unary(ScalarOp::abs, x), axes)
                            : square_root(reduce(ReduceKind::sum, x * x, axes));
  const Value zero = scalar_like(x, 0);
  return cast(select(is_same(norm, zero), zero, x / norm), op.input(0).element());
}

Value mean_variance_normalization(Op& op) {
  const Value x = widened(op.input(0));
  const bool old = op.opset() < 9;
  const Ints listed = !old ? op.attribute("axes", Ints{0, 2, 3}) : op.flag("across_channels") ? Ints() : Ints{0, 2, 3};
  Ints axes = Axes(op.function(), listed.empty() ? Value() : int_list(op.function(), listed), x.rank()).fixed().value();
  std::ranges::sort(axes);
  const Value deviation = x - mean(x, axes);
  if (old && !op.flag("normalize_variance", true)) return cast(deviation, op.input(0).element());
  const double epsilon = op.opset() >= 29 ? op.attribute("epsilon", deviation_epsilon) : deviation_epsilon;
  return cast(deviation / (square_root(mean(deviation * deviation, axes)) + epsilon), op.input(0).element());
}

Value local_response_normalization(Op& op) {
  const Value x = widened(op.input(0));
  require_rank_at_least(x, 2);
  const int64_t size = op.required<int64_t>("size");
  if (size < 1) fail("attribute \"size\" must be positive, but is {}", size);
  Formula formula(op.function(), x.shape());
  const Value squares = formula.finish(Expr::reduce(ReduceKind::sum, size, [&](const Dim& tap) {
    const Dim channel = formula.index(1) + tap - (size - 1) / 2;
    const Expr value = formula.read(x, replacing(formula.index(), 1, channel));
    return select(in_bounds(channel, x.dim(1)), value * value, like(value, 0));
  }));
  const Value base = squares * (op.attribute("alpha", 1e-4F) / static_cast<double>(size)) + op.attribute("bias", 1.0F);
  return cast(x / map(ScalarOp::pow, {base, scalar_like(x, op.attribute("beta", 0.75F))}), op.input(0).element());
}

}  // namespace

Value layer_norm(Value input, const Normalize& settings, Value scale, Value bias) {
  require_float(input);
  Value y = input.function().make(settings, {widened(input)});
  if (scale) y = y * fitting(cast(scale, y.element()), y.shape());
  if (bias) y = y + fitting(cast(bias, y.element()), y.shape());
  return cast(y, input.element());
}

Values norm_statistics(Value input, const Normalize& settings) {
  const Value x = widened(input);
  const Ints axes = axis_range(settings.first_axis, x.rank());
  const Value center = mean(x, axes);
  const Value deviation = settings.centered ? x - center : x;
  return {center, 1 / square_root(mean(deviation * deviation, axes) + settings.epsilon)};
}

Value normalize_groups(Value input, const Dim& groups, double epsilon) {
  require_rank_at_least(input, 2);
  const Value x = widened(input);
  const Dim channels = exact_div(x.function(), x.dim(1), groups, "the channels must divide into the groups");
  const Value grouped = regroup(x, {x.dim(0), groups, channels * product(axes_of(x.shape(), 2))});
  return regroup(layer_norm(grouped, {2, epsilon, true}, {}, {}), x.shape());
}

void add_normalization(Table& table) {
  table.add("LayerNormalization", since(1), layer_normalization);
  table.add("RMSNormalization", since(23), [](Op& op) {
    return cast(layer_norm(op.input(0), norm_settings(op, false), op.input(1), {}), op.input(1).element());
  });
  table.add("SimplifiedLayerNormalization", since(1), [](Op& op) {
    const Normalize settings = norm_settings(op, false);
    const Value y = cast(layer_norm(op.input(0), settings, op.input(1), {}), op.input(1).element());
    return Values{y, op.wants_output(1) ? norm_statistics(op.input(0), settings).back() : Value()};
  });
  table.add("BatchNormalization", since(7), batch_normalization).except("the training outputs of opsets before 14");
  table.add("InstanceNormalization", since(6), [](Op& op) {
    const Value x = op.input(0);
    require_rank_at_least(x, 3);
    return scale_channels(op, layer_norm(widened(x), {2, op.attribute("epsilon", usual_epsilon), true}, {}, {}));
  });
  table.add("GroupNormalization", since(18), group_normalization);
  table.add("LpNormalization", since(1), lp_normalization);
  table.add("MeanVarianceNormalization", since(9), mean_variance_normalization);
  table.add("LRN", since(1), local_response_normalization);
}

}  // namespace onnxc::frontend::ops
