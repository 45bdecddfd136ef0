#include "compiler/frontend/ops/ml.h"

#include <numbers>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/reduction.h"

namespace onnxc::frontend::ops {
namespace {

constexpr Since ml = since(1, ml_domain);

Value floats_of(const Op& op, std::string_view name) {
  return float_list(op.function(), op.required<std::vector<float>>(name));
}

/// One value for all features, or one for each.
Value per_feature(Value list, Value x) { return fitting(list.dim(0) == 1 ? as_scalar(list) : list, x.shape()); }

Value imputer(Op& op) {
  const Value x = op.input(0);
  const bool real = is_float(x.element());
  const Value missing = real ? scalar_like(x, op.attribute("replaced_value_float", 0.0F))
                             : size_as(x, op.attribute("replaced_value_int64", 0));
  const Value fills =
      real ? floats_of(op, "imputed_value_floats") : int_list(op.function(), op.required<Ints>("imputed_value_int64s"));
  return select(matches(x, missing), per_feature(cast(fills, x.element()), x), x);
}

Value normalizer(Op& op) {
  const Value x = cast(op.input(0), ElementType::f32);
  const std::string_view kind = op.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = kind == "MAX"  ? reduce(ReduceKind::max, x, {-1})
                     : kind == "L1" ? reduce(ReduceKind::sum, unary(ScalarOp::abs, x), {-1})
                                    : unary(ScalarOp::sqrt, reduce(ReduceKind::sum, x * x, {-1}));
  return select(is_same(norm, scalar_like(x, 0)), x, x / norm);
}

Value feature_vectorizer(Op& op) {
  Values parts = op.inputs();
  const Ints& widths = op.required<Ints>("inputdimensions");
  if (widths.size() != parts.size()) fail("attribute \"inputdimensions\" must have a value for each input");
  for (size_t k = 0; k < parts.size(); ++k) {
    const Value rows = feature_rows(parts[k], ElementType::f32);
    parts[k] = pad(rows, Shape(2, 0), Shape{0, widths[k] - rows.dim(1)}, Scalar());
  }
  return concat(parts, 1);
}

Value linear_scores(Op& op, const Dim& outputs) {
  const Value coefficients = floats_of(op, "coefficients");
  const Dim features =
      exact_div(op.function(), coefficients.dim(0), outputs, "each output must have as many coefficients");
  const Value y =
      matmul(feature_rows(op.input(0), ElementType::f32), swap_axes(regroup(coefficients, {outputs, features}), 0, 1));
  return op.floats("intercepts").empty() ? y : y + along_axis(floats_of(op, "intercepts"), y, 1);
}

Values linear_classifier(Op& op) {
  const Value labels = class_labels(op);
  Value scores = linear_scores(op, floats_of(op, "intercepts").dim(0));
  scores = with_shape(scores, {scores.dim(0), labels.dim(0)}, "there must be an intercept for each class");
  return {gather(labels, flattened(arg_extreme(ReduceKind::max, scores, 1)), 0),
          post_transform(post_transform_of(op), scores)};
}

/// The inverse of the normal distribution, by Winitzki's approximation of that of erf. It is off by up to 0.2%, but
/// ONNX Runtime and ONNX's reference both use it, with these constants.
Value probit(Value share) {
  constexpr double a = 0.147;
  constexpr double pi = 3.14159;
  const Value x = share * 2 - 1;
  const Value logarithm = unary(ScalarOp::log, (1 - x) * (x + 1));
  const Value v = logarithm * 0.5 + 2 / (pi * a);
  const Value size = unary(ScalarOp::sqrt, maximum(unary(ScalarOp::sqrt, v * v - logarithm / a) - v, 0));
  return select(is_below(x, 0), -size, size) * std::numbers::sqrt2;
}

}  // namespace

Value matches(Value x, Value key) {
  return is_float(x.element()) ? either(is_same(x, key), both(unary(ScalarOp::is_nan, x), unary(ScalarOp::is_nan, key)))
                               : is_same(x, key);
}

Value feature_rows(Value x, ElementType type) {
  if (x.rank() != 1 && x.rank() != 2) fail("the features must have rank 1 or 2, but are {}", x.type().to_string());
  return cast(x.rank() == 1 ? unsqueeze(x, 0) : x, type);
}

std::string_view post_transform_of(const Op& op) {
  return op.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Value post_transform(std::string_view name, Value scores) {
  if (name == "NONE") return scores;
  if (name == "LOGISTIC") return unary(ScalarOp::sigmoid, scores);
  if (name == "PROBIT") return probit(scores);
  if (name == "SOFTMAX") return softmax(scores, 1);
  const Value powers = select(is_above(unary(ScalarOp::abs, scores), 0),
                              unary(ScalarOp::exp, scores - reduce(ReduceKind::max, scores, {1})), 0);
  return powers / reduce(ReduceKind::sum, powers, {1});
}

void add_ml(Table& table) {
  table.add("ArrayFeatureExtractor", ml, [](Op& op) {
    const Value x = op.input(0);
    return gather(x.rank() == 1 ? unsqueeze(x, 0) : x, flattened(op.input(1)), -1);
  });
  table.add("Binarizer", ml,
            [](Op& op) { return cast(is_above(op.input(0), op.attribute("threshold", 0.0F)), op.input(0).element()); });
  table.add("Scaler", ml, [](Op& op) {
    const Value x = cast(op.input(0), ElementType::f32);
    const Value shifted = x - per_feature(floats_of(op, "offset"), x);
    return shifted * per_feature(floats_of(op, "scale"), x);
  });
  table.add("Normalizer", ml, normalizer);
  table.add("Imputer", ml, imputer);
  table.add("FeatureVectorizer", ml, feature_vectorizer);
  table.add("LinearClassifier", ml, linear_classifier).except("one score for two classes");
  table.add("LinearRegressor", ml, [](Op& op) {
    return post_transform(post_transform_of(op), linear_scores(op, op.attribute("targets", 1)));
  });
}

}  // namespace onnxc::frontend::ops
