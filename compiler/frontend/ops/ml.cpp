#include "compiler/frontend/ops/ml.h"

#include <algorithm>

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

/// How often each of the n-grams in `grams`, [count, n], occurs in each row with `skips` different gaps.
Value count_grams(Value rows, Value grams, int64_t skips) {
  Formula formula(rows.function(), {rows.dim(0), grams.dim(0)});
  return formula.finish(reduce_over(ReduceKind::sum, {skips, rows.dim(1)}, [&](const Index& place) {
    return Expr::reduce(ReduceKind::product, grams.dim(1), [&](const Dim& k) {
      const Dim column = place[1] + k * (place[0] + 1);
      const Expr same =
          equal(formula.read(rows, {formula.index(0), column}), formula.read(grams, {formula.index(1), k}));
      return cast(select(less(column, rows.dim(1)), same, truth(false)), ElementType::f32);
    });
  }));
}

Value count_pool(const Op& op, Value rows) {
  if (op.find<std::vector<std::string>>("pool_strings")) fail("a pool of strings is not supported");
  const Value pool = int_list(op.function(), op.required<Ints>("pool_int64s"));
  Ints starts = op.required<Ints>("ngram_counts");
  starts.push_back(pool.dim(0).value());
  if (!std::ranges::is_sorted(starts) || starts.front() < 0) fail("attribute \"ngram_counts\" does not fit the pool");
  const int64_t skips = std::clamp<int64_t>(op.required<int64_t>("max_skip_count"), 0, rows.dim(1).range().max) + 1;
  Values counts;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    const int64_t grams = (starts[n] - starts[n - 1]) / n;
    const bool counted = op.required<int64_t>("min_gram_length") <= n && n <= op.required<int64_t>("max_gram_length");
    counts.push_back(count_grams(rows, regroup(slice(pool, 0, starts[n - 1], grams * n), {grams, n}),
                                 !counted ? 0
                                 : n == 1 ? 1
                                          : skips));
  }
  return concat(counts, 1);
}

Value tf_idf_vectorizer(Op& op) {
  const Value rows = feature_rows(op.input(0), ElementType::i64);
  const Ints& slots = op.required<Ints>("ngram_indexes");
  if (slots.empty() || std::ranges::min(slots) < 0) fail("attribute \"ngram_indexes\" must list positions");
  const Value counts =
      with_shape(count_pool(op, rows), {rows.dim(0), std::ssize(slots)}, "there must be an index for each n-gram");
  const Dim width = Dim(std::ranges::max(slots)) + 1;
  const Value positions = unsqueeze(iota(op.function(), rows.dim(0)), 1) * int_scalar(op.function(), width) +
                          int_list(op.function(), slots);
  Value y = op.function().make(Scatter{ReduceKind::sum},
                               {zeros(op.function(), ElementType::f32, {rows.dim(0), width}), positions, counts});
  const std::string_view mode = op.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  if (mode != "TF" && !op.floats("weights").empty()) y = y * along_axis(floats_of(op, "weights"), y, 1);
  return op.input(0).rank() == 1 ? flattened(y) : y;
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
  return op.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"});
}

Value post_transform(std::string_view name, Value scores) {
  if (name == "NONE") return scores;
  if (name == "LOGISTIC") return unary(ScalarOp::sigmoid, scores);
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
  table.add("LinearClassifier", ml, linear_classifier).except("PROBIT, one score for two classes");
  table
      .add("LinearRegressor", ml,
           [](Op& op) { return post_transform(post_transform_of(op), linear_scores(op, op.attribute("targets", 1))); })
      .except("PROBIT");
  table.add("TfIdfVectorizer", since(9), tf_idf_vectorizer).except("strings");
}

}  // namespace onnxc::frontend::ops
