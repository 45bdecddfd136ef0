// Support vector machines, in LIBSVM's form: a classifier has a decision function for each pair of classes.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/ml.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/frontend/ops/region.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

using Floats = std::vector<float>;

/// Writing |x - s|^2 as |x|^2 + |s|^2 - 2 x.s makes a GEMM of the radial kernel, but its exponent is then off by a few
/// roundings of gamma |s|^2. Up to this size of that term, the kernel keeps five digits.
constexpr double largest_cancelling_term = 32;

/// The rows of a matrix, from a list.
struct Vectors {
  Vectors(const Op& op, std::string_view name, int64_t rows) : values(op.required<Floats>(name)), count(rows) {
    if (values.empty() || count < 1 || std::ssize(values) % count != 0)
      fail("attribute {} must hold {} vectors of one length", quote(name), count);
  }

  [[nodiscard]] int64_t length() const { return std::ssize(values) / count; }
  [[nodiscard]] Value as_columns(ir::Function& function) const {
    return swap_axes(constant(function, Tensor::from_floats({count, length()}, values)), 0, 1);
  }

  Floats values;
  int64_t count;
};

/// The first `count` values of an attribute.
Value leading(const Op& op, std::string_view name, int64_t count) {
  const Floats& values = op.required<Floats>(name);
  if (std::ssize(values) < count) fail("attribute {} must have {} values, not {}", quote(name), count, values.size());
  return float_list(op.function(), {values.begin(), values.begin() + count});
}

Value squared_distances(Value x, const Vectors& supports, double gamma) {
  ir::Function& function = x.function();
  const int64_t length = supports.length();
  // Around their mean the vectors are shortest.
  Floats center(length);
  for (size_t k = 0; k < supports.values.size(); ++k)
    center[k % length] += supports.values[k] / static_cast<float>(supports.count);
  Vectors centered = supports;
  std::vector<double> norms(supports.count);
  for (size_t k = 0; k < centered.values.size(); ++k) {
    const double value = centered.values[k] -= center[k % length];
    norms[k / length] += value * value;
  }
  if (std::abs(gamma) * std::ranges::max(norms) <= largest_cancelling_term) {
    const Value moved = x - float_list(function, center);
    const Value sums = matmul(moved, centered.as_columns(function)) * -2 + reduce(ReduceKind::sum, moved * moved, {1});
    return maximum(sums + float_list(function, {norms.begin(), norms.end()}), 0);
  }
  const Value columns = supports.as_columns(function);
  Formula formula(function, {x.dim(0), supports.count});
  return formula.finish(Expr::reduce(ReduceKind::sum, length, [&](const Dim& k) {
    const Expr difference = formula.read(x, {formula.index(0), k}) - formula.read(columns, {k, formula.index(1)});
    return difference * difference;
  }));
}

class Kernel {
 public:
  explicit Kernel(const Op& op) : name_(op.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"})) {
    const Floats parameters = op.floats("kernel_params");
    if (parameters.empty()) return;
    if (parameters.size() != 3) fail("attribute \"kernel_params\" must hold gamma, coef0 and the degree");
    gamma_ = parameters[0];
    offset_ = parameters[1];
    degree_ = parameters[2];
  }

  /// [batch, supports].
  [[nodiscard]] Value apply(Value features, const Vectors& supports) const {
    const Value x = with_shape(features, {features.dim(0), supports.length()},
                               "the input must have as many features as the support vectors");
    if (name_ == "RBF") return unary(ScalarOp::exp, squared_distances(x, supports, gamma_) * -gamma_);
    const Value products = matmul(x, supports.as_columns(x.function()));
    if (name_ == "LINEAR") return products;
    const Value y = products * gamma_ + offset_;
    return name_ == "SIGMOID" ? unary(ScalarOp::tanh, y) : map(ScalarOp::pow, {y, scalar_like(y, degree_)});
  }

 private:
  std::string_view name_;
  double gamma_ = 0;
  double offset_ = 0;
  double degree_ = 0;
};

/// Without support vectors, the coefficients are those of a linear model, whatever the kernel.
Value linear_decisions(const Op& op, Value x, int64_t outputs) {
  return matmul(x, Vectors(op, "coefficients", outputs).as_columns(op.function())) + leading(op, "rho", 1);
}

Value svm_regressor(Op& op) {
  // ONNX Runtime ignores it, and the specification does not.
  if (post_transform_of(op) != "NONE") unimplemented("attribute \"post_transform\" is not supported");
  const Kernel kernel(op);
  const Value x = feature_rows(op.input(0), ElementType::f32);
  const int64_t supports = op.attribute("n_supports", 0);
  if (supports == 0 && !op.floats("support_vectors").empty()) fail("attribute \"n_supports\" is missing or 0");
  const Value y =
      linear_decisions(op, supports == 0 ? x : kernel.apply(x, Vectors(op, "support_vectors", supports)), 1);
  return op.flag("one_class") ? select(is_above(y, 0), scalar_like(y, 1), -1) : y;
}

/// [batch, pairs], for (0, 1), (0, 2) and so on. Row j of the coefficients holds, for each support vector, its weight
/// against the j-th of the classes other than its own.
Value pair_decisions(const Op& op, Value kernels, const Ints& counts) {
  ir::Function& function = op.function();
  const auto classes = std::ssize(counts);
  const int64_t supports = kernels.dim(1).value();
  const int64_t most = std::ranges::max(counts);
  const Floats& coefficients = op.required<Floats>("coefficients");
  if (std::ssize(coefficients) != (classes - 1) * supports)
    fail("attribute \"coefficients\" must have {} values for each support vector", classes - 1);
  // All classes get equally many vectors, with weights of zero for those that they lack.
  Ints members(classes * most);
  Floats weights(members.size() * (classes - 1));
  for (int64_t own = 0, vector = 0; own < classes; ++own) {
    for (int64_t place = own * most; place < own * most + counts[own]; ++place, ++vector) {
      members[place] = vector;
      for (int64_t row = 0; row + 1 < classes; ++row)
        weights[place * (classes - 1) + row] = coefficients[row * supports + vector];
    }
  }
  const Value by_class = swap_axes(gather(kernels, regroup(int_list(function, members), {classes, most}), 1), 0, 1);
  const Value sums = matmul(by_class, regroup(float_list(function, weights), {classes, most, classes - 1}));
  const Value halves = regroup(swap_axes(sums, 0, 1), {kernels.dim(0), classes * (classes - 1)});
  Ints of_first;
  Ints of_second;
  for (int64_t first = 0; first < classes; ++first) {
    for (int64_t second = first + 1; second < classes; ++second) {
      of_first.push_back(first * (classes - 1) + second - 1);
      of_second.push_back(second * (classes - 1) + first);
    }
  }
  const Value front = gather(halves, int_list(function, of_first), 1);
  const Value total = front + gather(halves, int_list(function, of_second), 1);
  return total + leading(op, "rho", std::ssize(of_first));
}

/// [batch, classes, classes]: the share of the row's class in its pair with the column's class, from that of the first
/// class of each pair. The diagonal is zero.
Value pair_matrix(Value shares, int64_t classes) {
  Formula formula(shares.function(), {shares.dim(0), classes, classes});
  const Dim &row = formula.index(1), &column = formula.index(2);
  const auto share = [&](const Dim& first, const Dim& second) {
    return formula.read(shares,
                        {formula.index(0), floor_div(first * (2 * classes - 1 - first), 2) + second - first - 1});
  };
  const Expr later = select(less(column, row), 1 - share(column, row), Expr::constant(shares.element(), 0));
  return formula.finish(select(less(row, column), share(row, column), later));
}

/// One sweep of coordinate descent on p^T Q p under sum(p) = 1. The state is p, Q p and p^T Q p.
Value sweep_classes(Value q, const Values& state) {
  return make_loop(int_scalar(q.function(), q.dim(1)), {}, state,
                   [&](const LoopBody& loop) {
                     const Value p = loop.carried[0];
                     const Value qp = loop.carried[1];
                     const Value pqp = loop.carried[2];
                     const auto own = [&](Value x) { return unsqueeze(gather(x, loop.trip, 1), 1); };
                     const Value row = gather(loop.capture(q), loop.trip, 1);
                     const Value diagonal = own(row);
                     const Value step = (pqp - own(qp)) / diagonal;
                     const Value total = step + 1;
                     const Value curvature = step * diagonal;
                     const Value moved = select(is_same(iota(loop.function, q.dim(1)), loop.trip), p + step, p);
                     return LoopStep{{moved / total, (qp + step * row) / total,
                                      (pqp + step * (curvature + own(qp) * 2)) / total / total}};
                   })
      .front();
}

/// Class probabilities from pairwise ones: the second method of Wu, Lin and Weng, "Probability estimates for
/// multi-class classification by pairwise coupling". It stops early, so the steps and the limits must be LIBSVM's.
Value couple_pairs(Value pairs) {
  constexpr int64_t most_sweeps = 100;
  constexpr double tolerance_of_all = 0.005;
  ir::Function& function = pairs.function();
  const auto classes = static_cast<double>(pairs.dim(1).value());
  const Value numbers = iota(function, pairs.dim(1));
  const Value diagonal = reduce(ReduceKind::sum, pairs * pairs, {1});
  const Value products = -(pairs * swap_axes(pairs, 1, 2));
  const Value matrix = select(is_same(numbers, unsqueeze(numbers, 1)), diagonal, products);
  const Value even = broadcast_to(scalar_like(pairs, 1 / classes), axes_of(pairs.shape(), 0, 2));
  return make_loop(int_scalar(function, most_sweeps), {}, {even},
                   [&](const LoopBody& loop) {
                     const Value p = loop.carried[0];
                     const Value q = loop.capture(matrix);
                     const Value qp = squeeze(reduce(ReduceKind::sum, q * unsqueeze(p, 1), {2}), 2);
                     const Value pqp = reduce(ReduceKind::sum, p * qp, {1});
                     const Value error = reduce(ReduceKind::max, unary(ScalarOp::abs, qp - pqp), {1});
                     const Value unsettled = is_at_most(scalar_like(p, tolerance_of_all / classes), error);
                     const Value next = select(unsettled, sweep_classes(q, {p, qp, pqp}), p);
                     return LoopStep{{next}, {}, any_along(unsettled, {0, 1})};
                   })
      .front();
}

/// By Platt scaling of each decision.
Value class_probabilities(const Op& op, Value decisions, int64_t classes) {
  constexpr float least = 1e-7F;
  const int64_t pairs = decisions.dim(1).value();
  const Value slopes = decisions * leading(op, "prob_a", pairs);
  const Value shares = unary(ScalarOp::sigmoid, -(slopes + leading(op, "prob_b", pairs)));
  return couple_pairs(pair_matrix(clamp(shares, least, 1 - least), classes));
}

Value best_label(Value labels, Value scores) {
  return gather(labels, flattened(arg_extreme(ReduceKind::max, scores, 1)), 0);
}

Values linear_classifier(const Op& op, Value x, Value labels) {
  if (labels.dim(0) == 2) unimplemented("two classes without support vectors are not supported");
  const Value scores = linear_decisions(op, x, labels.dim(0).value());
  return {best_label(labels, scores), post_transform(post_transform_of(op), scores)};
}

Values svm_classifier(Op& op) {
  const Kernel kernel(op);
  const Value labels = class_labels(op);
  const int64_t classes = labels.dim(0).value();
  if (classes < 2) fail("there must be two classes at least");
  const Value x = feature_rows(op.input(0), ElementType::f32);
  const Ints counts = op.attribute("vectors_per_class", Ints());
  const auto most = std::ssize(op.floats("support_vectors"));
  if (std::ranges::any_of(counts, [&](int64_t count) { return count < 0 || count > most; }))
    fail("attribute \"vectors_per_class\" does not fit the support vectors");
  const int64_t supports = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  const bool calibrated = op.floats("prob_a").size() + op.floats("prob_b").size() > 0;
  if (supports == 0) return linear_classifier(op, x, labels);
  if (std::ssize(counts) != classes) fail("attribute \"vectors_per_class\" must have a value for each class");
  const Value decisions = pair_decisions(op, kernel.apply(x, Vectors(op, "support_vectors", supports)), counts);
  const Value wins = pair_matrix(as_f32(is_above(decisions, 0)), classes);
  const Value label = best_label(labels, squeeze(reduce(ReduceKind::sum, wins, {2}), 2));
  if (calibrated) return {label, post_transform(post_transform_of(op), class_probabilities(op, decisions, classes))};
  if (classes > 2) return {label, post_transform(post_transform_of(op), decisions)};
  // Implementations disagree on what the other transforms make of one decision.
  return {label, post_transform(op.choice("post_transform", {"NONE", "LOGISTIC"}), concat({-decisions, decisions}, 1))};
}

}  // namespace

void add_svms(Table& table) {
  table.add("SVMClassifier", since(1, ml_domain), svm_classifier)
      .except("for two classes, no support vectors, or no probabilities and a post_transform other than LOGISTIC");
  table.add("SVMRegressor", since(1, ml_domain), svm_regressor).except("a post_transform");
}

}  // namespace onnxc::frontend::ops
