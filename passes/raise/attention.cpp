#include "passes/raise/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "compiler/ir/build.h"
#include "passes/analysis/fixed_values.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/pattern.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// More steps than any exporter puts between the product and the softmax.
constexpr int most_steps = 12;
/// Adding this or less to a score, which is nowhere near as large, leaves nothing of the score.
constexpr double absorbing_fill = -1e30;

bool is_absorbing(Value fill) { return uniform_number(fill).value_or(0) <= absorbing_fill; }

/// The last two axes of `matrices`, under the batch axes of `like`.
Shape rebatched(const Shape& matrices, Shape like) {
  std::copy(matrices.end() - 2, matrices.end(), like.end() - 2);
  return like;
}

/// Whether `value` is its operand with the batch axes regrouped, or a step to or from the f32 in which attention on a
/// narrower `element` type computes anyway.
bool is_transparent(Value value, ElementType element) {
  if (is_map(value, ScalarOp::cast)) {
    const auto is_step = [&](Value own, Value wide) {
      return own.element() == element && wide.element() == ElementType::f32;
    };
    return bit_width(element) < 32 && (is_step(value, value.operand(0)) || is_step(value.operand(0), value));
  }
  if (value.as<ir::Reshape>() == nullptr) return false;
  const Value x = value.operand(0);
  return value.rank() >= 2 && x.rank() >= 2 && value.dim(-1) == x.dim(-1) && value.dim(-2) == x.dim(-2);
}

/// How exporters keep a row that is wholly masked from giving NaN.
pattern::Pattern nan_guard() {
  using namespace pattern;
  const Pattern probabilities = any();
  return select(is_nan(probabilities), number(0), probabilities);
}

/// `scale * query * keys + bias`, where `keys` is transposed, and all have the batch axes of `shape`. Where `visible`
/// is false there is only the bias.
struct Scores {
  Value query;
  Value keys;
  double scale = 1;
  Value bias;
  Value visible;
  Shape shape;

  /// Makes a mask that broadcasts to `level` fit `shape`. The first mask decides the batch axes, as it would have to be
  /// expanded to follow any others.
  Value fit(Value mask, const Shape& level) {
    if (!bias) shape = level;
    return shape == level ? mask : reshaped(stretched(mask, level), shape);
  }
};

/// The values from `value` back to an `Op`, along element-wise steps and views; empty if there is none close by.
template <class Op>
ir::Values path_to(Value value) {
  ir::Values path;
  int visits = 4 * most_steps;
  const std::function<bool(Value)> search = [&](Value step) {
    if (visits-- <= 0) return false;
    path.push_back(step);
    if (step.as<Op>() != nullptr) return true;
    const bool is_step = step.as<ir::Map>() != nullptr || is_view(step);
    if (is_step && std::ranges::any_of(step.node().operands(), search)) return true;
    path.pop_back();
    return false;
  };
  search(value);
  return path;
}

class Matcher {
 public:
  explicit Matcher(const ir::Function& function) : fixed_(function) {}

  Value raised(Value value) {
    if (value.as<ir::MatMul>() == nullptr) return {};
    element_ = value.element();
    const Value attention = match_attention(value);
    const ir::Values after = path_to<ir::Softmax>(value.operand(0));
    const ir::Values before = after.empty() ? after : path_to<ir::MatMul>(after.back().operand(0));
    if (before.empty()) return attention;
    const ir::Values subjects{after.back(), before.back(), value};
    if (attention) {
      remark_applied(subjects, "became one attention");
    } else {
      remark_missed(subjects, "is not fused as attention, because " + obstacle(value, after, before));
    }
    return attention;
  }

 private:
  Value match_attention(Value value) {
    if (!is_batched_product(value)) return {};
    bool zero_nan_rows = false;
    const Value softmax = find_softmax(value.operand(0), zero_nan_rows);
    if (!softmax || value.operand(0).shape() != rebatched(value.operand(0).shape(), value.shape())) return {};
    const std::optional<Scores> scores = match_scores(softmax.operand(0), most_steps);
    if (!scores || scores->query.element() != value.element() || !std::isnormal(static_cast<float>(scores->scale))) {
      return {};
    }
    const auto batched = [&](Value x) { return reshaped(x, rebatched(x.shape(), scores->shape)); };
    const Value values = stretched(value.operand(1), rebatched(value.operand(1).shape(), value.shape()));
    ir::Values operands{batched(scores->query), swap_axes(batched(scores->keys), -1, -2), batched(values)};
    if (scores->visible || (scores->bias && uniform_number(scores->bias) != 0)) operands.push_back(scores->bias);
    if (scores->visible) operands.push_back(scores->visible);
    return reshaped(value.function().make(ir::Attention{scores->scale, zero_nan_rows}, operands), value.shape());
  }

  /// `after` leads from `product` back to a softmax, and `before` from there to the first product.
  std::string obstacle(Value product, const ir::Values& after, const ir::Values& before) {
    const Value softmax = after.back();
    if (const int64_t axis = softmax.as<ir::Softmax>()->axis; axis != softmax.rank() - 1) {
      return fmt::format("the softmax {} runs over axis {}, and not over the last axis", name_in_model(softmax), axis);
    }
    for (const Value end : {before.back(), product}) {
      if (!is_batched_product(end)) return name_in_model(end) + " has weights, which are better packed";
    }
    const auto shared = [](Value x, const char* what) {
      return fmt::format("something else reads the {} of {}, so they must be stored", what, name_in_model(x));
    };
    const auto foreign = [](Value x, const char* what) {
      return fmt::format("{} changes the {} in a way that the kernel cannot", name_in_model(x), what);
    };
    bool zero_nan_rows = false;
    const auto [last, is_private] = last_step_to_softmax(product.operand(0), zero_nan_rows);
    if (!is_private) return shared(last, "probabilities");
    if (is_view(last) && softmax.uses() > 1) return shared(softmax, "probabilities");
    if (last != softmax) return foreign(last, "probabilities");
    for (size_t k = 0; k < before.size(); ++k) {
      const Value step = before[k];
      if (step.uses() != 1) return shared(step, "scores");
      if (k + 1 == before.size() || is_transparent(step, element_)) continue;
      const ir::Values& operands = step.node().operands();
      const size_t place = std::ranges::find(operands, before[k + 1]) - operands.begin();
      if (step.as<ir::Map>() == nullptr || !can_absorb(step, place)) return foreign(step, "scores");
    }
    return "its batch axes, its types or its scale are not those that the kernel takes";
  }

  /// A product with a matrix of weights is better off with the weights packed.
  bool is_batched_product(Value value) {
    if (value.as<ir::MatMul>() == nullptr || !is_float(value.element())) return false;
    return value.operand(1).rank() > 2 || !fixed_.contains(value.operand(1));
  }

  /// The first value on the way back from a product that is not a step which attention can take; and whether that way
  /// is all that reads it. Probabilities that something else reads have to be stored anyway.
  std::pair<Value, bool> last_step_to_softmax(Value value, bool& zero_nan_rows) const {
    for (int own_uses = 1; value.uses() == own_uses;) {
      const bool guards =
          match(value, nan_guard_) && value.operand(0).uses() == 1 && value.operand(2).type() == value.type();
      if (!guards && !is_transparent(value, element_)) return {value, true};
      zero_nan_rows |= guards;
      own_uses = guards ? 2 : 1;
      value = value.operand(guards ? 2 : 0);
    }
    return {value, false};
  }

  Value find_softmax(Value value, bool& zero_nan_rows) const {
    const auto [last, is_private] = last_step_to_softmax(value, zero_nan_rows);
    const auto* softmax = last.as<ir::Softmax>();
    return is_private && softmax != nullptr && softmax->axis == last.rank() - 1 ? last : Value();
  }

  std::optional<Scores> match_product(Value value) {
    if (!is_batched_product(value)) return std::nullopt;
    const Scaled query = strip_scale(value.operand(0));
    const Scaled keys = strip_scale(value.operand(1));
    const auto batched = [&](Value x) { return stretched(x, rebatched(x.shape(), value.shape())); };
    return Scores{batched(query.base), batched(keys.base), query.factor * keys.factor, {}, {}, value.shape()};
  }

  std::optional<Scores> match_scores(Value value, int steps) {
    if (steps == 0 || value.uses() != 1) return std::nullopt;
    if (is_transparent(value, element_)) return match_scores(value.operand(0), steps - 1);
    if (value.as<ir::Map>() == nullptr) return match_product(value);
    const ir::Values& operands = value.node().operands();
    for (size_t k = 0; k < operands.size(); ++k) {
      if (operands[k].type() != value.type() || !can_absorb(value, k)) continue;
      std::optional<Scores> scores = match_scores(operands[k], steps - 1);
      if (!scores) continue;
      absorb(*scores, value, k);
      return scores;
    }
    return std::nullopt;
  }

  /// Whether the Map `value` keeps the form of Scores, with those as its operand `k`.
  static bool can_absorb(Value value, size_t k) {
    const ScalarOp op = value.as<ir::Map>()->op;
    if (op == ScalarOp::add) return true;
    if (op == ScalarOp::sub) return k == 0;
    if (op == ScalarOp::select) return k > 0 && uniform_number(value.operand(3 - k));
    if (op == ScalarOp::max) return is_absorbing(value.operand(1 - k));
    const bool scales = op == ScalarOp::mul || (op == ScalarOp::div && k == 0);
    return scales && value.operand(1 - k).type().element_count() == 1;
  }

  static void absorb(Scores& scores, Value value, size_t k) {
    const ScalarOp op = value.as<ir::Map>()->op;
    // Once a step is in the f32 in which attention computes, so is the bias.
    const ElementType type =
        scores.bias && scores.bias.element() != value.element() ? ElementType::f32 : value.element();
    if (scores.bias) scores.bias = cast(scores.bias, type);
    const auto single = [&](Value x) { return scalar(x.function(), uniform_element(x)->cast(type)); };
    if (op == ScalarOp::select) {
      ir::Values arms{scores.fit(value.operand(0), value.shape()), {}, {}};
      arms[k] = scores.bias ? scores.bias : scalar(value.function(), Scalar::from_double(type, 0));
      arms[3 - k] = single(value.operand(3 - k));
      scores.bias = map(op, arms);
      const Value kept = k == 1 ? arms[0] : map(ScalarOp::bit_not, {arms[0]});
      scores.visible = scores.visible ? map(ScalarOp::bit_and, {scores.visible, kept}) : kept;
    } else if (op == ScalarOp::add || op == ScalarOp::sub) {
      const Value mask = scores.fit(cast(value.operand(1 - k), type), value.shape());
      scores.bias = scores.bias ? map(op, {scores.bias, mask}) : op == ScalarOp::sub ? -mask : mask;
    } else if (op == ScalarOp::max) {
      if (scores.bias) scores.bias = map(op, {scores.bias, single(value.operand(1 - k))});
    } else {
      const Value factor = reshaped(value.operand(1 - k), {});
      const std::optional<double> number = uniform_number(factor);
      if (number) scores.scale *= op == ScalarOp::mul ? *number : 1 / *number;
      if (!number) scores.query = cast(map(op, {cast(scores.query, factor.element()), factor}), scores.query.element());
      if (scores.bias) scores.bias = map(op, {scores.bias, cast(factor, type)});
    }
  }

  FixedValues fixed_;
  const pattern::Pattern nan_guard_ = nan_guard();
  /// Of the attention being matched.
  ElementType element_ = ElementType::f32;
};

}  // namespace

bool raise_attention(ir::Function& function) {
  function.sweep();
  Matcher matcher(function);
  return rewrite_values(function, [&](Value value) { return matcher.raised(value); });
}

}  // namespace onnxc::passes
