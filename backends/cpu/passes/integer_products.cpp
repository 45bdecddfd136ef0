#include "backends/cpu/passes/integer_products.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "backends/cpu/passes/requantizing.h"
#include "backends/cpu/passes/winograd_scheme.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/formula.h"
#include "passes/analysis/fixed_values.h"
#include "passes/lower/layouts.h"
#include "passes/lower/packed_forms.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/precision/quantized_values.h"

// With zero points p and q, sum((a - p) * (b - q)) = sum(a * b) - p * sum(b - q) - q * sum(a). Sums wrap as i32.

namespace onnxc::passes {
namespace {

using namespace ir;
using enum ElementType;

/// So many products of differences of bytes fit in an i32, and in the 24 bits of an f32.
constexpr int64_t most_terms = (int64_t{1} << 31) / (255 * 255);
constexpr int64_t most_float_terms = (1 << 24) / (255 * 255);
/// Weights up to this count are stored as i16 differences if the left operand is, which costs less than widening them.
constexpr int64_t most_wide_weights = 1 << 17;
/// Two products of a u8 and a weight of at most this size fit an i16, so pmaddubsw does not saturate.
constexpr int seven_bit_limit = 64;

Quantized transposed(const Quantized& x, const std::function<Value(Value)>& move) {
  return {move(x.values), x.zero_point ? move(x.zero_point) : Value(), x.scale ? move(x.scale) : Value()};
}

/// How many products go into one sum of a convolution.
Dim terms_of(Value weights) { return product(std::span(weights.shape()).subspan(1)); }

Value sum_along(Value x, int64_t axis) { return reduce(ReduceKind::sum, cast(x, i32), {x.rank() + axis}); }

/// Takes off what the zero points of the operands added to `sums`. `right` is [batch..., K, N].
Value corrected(Value sums, const Quantized& left, const Quantized& right, const std::function<Value()>& left_sums) {
  if (right.zero_point) sums = sums - left_sums() * cast(right.zero_point, i32);
  if (!left.zero_point) return sums;
  Value right_sums = sum_along(right.values, -2);
  if (right.zero_point) {
    right_sums = right_sums - cast(right.zero_point, i32) * dims(sums.function(), {right.values.dim(-2)}, {}, i32);
  }
  return sums - right_sums * cast(left.zero_point, i32);
}

/// For each element of a convolution's result of `shape`, the sum of the input that goes into it.
Value window_sums(const Conv& op, Value input, Shape kernel, const Shape& shape) {
  Function& function = input.function();
  Shape by_group = input.shape();
  by_group.insert(by_group.end() - 1, op.groups);
  by_group.back() = floor_div(by_group.back(), op.groups);
  const Value pixels = reshaped(sum_along(reshaped(input, by_group), -1), {by_group.begin(), by_group.end() - 1});
  kernel.end()[-2] = 1;
  kernel.back() = op.groups;
  Shape windows = shape;
  windows.back() = op.groups;
  const Value sums = direct_conv(op, pixels, filled(function, Scalar::from_int(i32, 1), kernel), windows);
  if (op.groups == 1) return sums;
  Formula formula(function, shape);
  std::vector<Dim> index = formula.index();
  index.back() = floor_div(index.back(), floor_div(shape.back(), op.groups));
  return formula.finish(formula.read(sums, index));
}

/// Moves the padding of `op` into its input, where it is the zero point rather than zero.
void pad_with_zero_point(Conv& op, Quantized& input) {
  const auto moved_out = [](std::vector<Dim>& pads) {
    Shape amounts = std::exchange(pads, Shape(pads.size(), 0));
    amounts.insert(amounts.begin(), 0);
    amounts.emplace_back(0);
    return amounts;
  };
  input.values = pad(input.values, moved_out(op.pads_before), moved_out(op.pads_after), reshaped(input.zero_point, {}));
}

/// Tiles of 2 by 2, with the halves of the usual weight transform doubled, so that the sums come out this many times
/// too large. Transformed inputs are within 4 * 255 and transformed weights within 9 * 255, which fit in an i16.
constexpr int64_t winograd_factor = 4;

WinogradScheme exact_scheme(const TargetFacts& target) {
  using Row = std::array<double, 4>;
  static constexpr std::array input{Row{1, 0, -1, 0}, Row{0, 1, 1, 0}, Row{0, -1, 1, 0}, Row{0, 1, 0, -1}};
  static constexpr std::array weights{Row{2, 0, 0}, Row{1, 1, 1}, Row{1, -1, 1}, Row{0, 0, 2}};
  static constexpr std::array output{Row{1, 1, 1, 0}, Row{0, 1, -1, -1}};
  return {.tile = 2,
          .input = [](int64_t row, int64_t column) { return input[row][column]; },
          .weights = [](int64_t row, int64_t column) { return weights[row][column]; },
          .output = [](int64_t row, int64_t column) { return output[row][column]; },
          .multiply = [&target](Value a, Value b) { return packed_matmul(a, b, target); },
          .products_per_lane = target.integer_products_per_lane,
          .weight_bytes = sizeof(int16_t),
          // These two are estimates from the count of operations.
          .input_cycles = 100,
          .output_cycles = 80};
}

class Lowering {
 public:
  /// With `winograd`, only the convolutions that gain by that method are lowered.
  Lowering(const Function& function, const TargetFacts& target, bool winograd)
      : target_(target),
        fixed_(function),
        weights_(function.module()),
        requantizing_(fixed_, weights_),
        winograd_(winograd) {}

  Value lower(Value value) {
    if (value.as<Quantize>() != nullptr) return requantizing_.fold(value);
    if (winograd_ ? !suits_winograd(value) : !is_any_of<MatMul, Conv>(value.node().operation())) return {};
    const std::optional<Quantized> a = as_quantized(value.operand(0));
    const std::optional<Quantized> b = a ? as_quantized(value.operand(1)) : std::nullopt;
    if (!b) return a ? refuse(value, "its right operand is not in a form of 8-bit integers that they take") : Value();
    const auto* conv = value.as<Conv>();
    const Dim terms = conv != nullptr ? terms_of(b->values) : a->values.dim(-1);
    if (value.element() == f32 && terms.range().max > most_terms)
      return refuse(value, "its sums may be too long for 32 bits");
    if (!has_one_scale_for_each_sum(value, *a, *b)) return refuse(value, "a scale or a zero point varies within a sum");
    took_seven_bits_ = false;
    const Value lowered =
        conv != nullptr ? lower_conv(*conv, *a, *b, value.type()) : lower_matmul(*a, *b, value.element());
    const char* way = winograd_ ? ", by Winograd's method" : took_seven_bits_ ? ", with weights that fit 7 bits" : "";
    if (lowered) remark_applied({value}, std::string("runs on integers") + way);
    return lowered;
  }

 private:
  /// What Winograd's method leaves is offered to the plain one, which says why not.
  [[nodiscard]] Value refuse(Value value, const std::string& reason) const {
    if (!winograd_) remark_missed({value}, "does not run on the integer kernels, because " + reason);
    return {};
  }

  static bool has_one_scale_for_each_sum(Value value, const Quantized& a, const Quantized& b) {
    if (value.as<Conv>() == nullptr) return a.is_uniform_along(-1) && b.is_uniform_along(-2);
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      if (!a.is_uniform_along(axis) || (axis > 0 && !b.is_uniform_along(axis))) return false;
    }
    return true;
  }

  bool suits_winograd(Value value) {
    return value.as<Conv>() != nullptr && terms_of(value.operand(1)).range().max <= most_terms / winograd_factor &&
           fixed_.contains(value.operand(1)) && winograd_pays(exact_scheme(target_), value.node(), target_);
  }

  /// The same numbers with i8 values within the limit, if the target gains by that and the weights allow it.
  std::optional<Quantized> in_seven_bits(const Quantized& w) {
    if (!target_.prefers_seven_bit_weights || winograd_ || !fixed_.contains(w.values)) return std::nullopt;
    const auto lies_around = [&](int middle) {
      return weights_.lies_within(w.values, middle - seven_bit_limit, middle + seven_bit_limit);
    };
    if (lies_around(w.values.element() == u8 ? 2 * seven_bit_limit : 0)) return with_type(w, i8);
    if (w.values.element() != u8 || !lies_around(seven_bit_limit)) return std::nullopt;
    const Value values = bitcast(w.values - seven_bit_limit, i8);
    if (w.zero_point && uniform_number(w.zero_point) == seven_bit_limit) return Quantized{values, {}, w.scale};
    const Value zero_point =
        w.zero_point ? cast(w.zero_point, i32) : zeros(values.function(), {i32, Shape(values.rank(), 1)});
    return Quantized{values, zero_point - seven_bit_limit, w.scale};
  }

  [[nodiscard]] Quantized left_operand(const Quantized& x) const {
    return target_.integer_left == i16 ? Quantized{x.centered(i16)} : with_type(x, target_.integer_left.value());
  }

  /// In the types that the kernels take.
  std::pair<Quantized, Quantized> operands(const Quantized& x, const Quantized& w) {
    const std::optional<Quantized> narrow = in_seven_bits(w);
    took_seven_bits_ = narrow.has_value();
    if (narrow) return {with_type(x, u8), *narrow};
    return {left_operand(x), right_operand(w)};
  }

  Quantized right_operand(const Quantized& x) {
    const bool wide = !fixed_.contains(x.values) || (x.zero_point && !fixed_.contains(x.zero_point)) ||
                      x.values.type().element_count().value() <= most_wide_weights;
    return target_.integer_left == i16 && wide ? Quantized{x.centered(i16)} : with_type(x, i8);
  }

  Value scaled(Value sums, Value left_scale, Value right_scale, ElementType type) {
    const Value scale = left_scale && right_scale ? left_scale * right_scale : left_scale ? left_scale : right_scale;
    return scale ? requantizing_.scaled_sums(cast(sums, type), scale) : cast(sums, type);
  }

  Value lower_matmul(const Quantized& a, const Quantized& b, ElementType type) {
    if (!worth_packing(b.values.dim(-2), b.values.dim(-1))) return {};
    Quantized left;
    Quantized right;
    std::tie(left, right) = operands(a, b);
    const Value sums = packed_matmul(left.values, right.values, target_);
    return scaled(corrected(sums, left, right, [&] { return sum_along(left.values, -1); }), a.scale, b.scale, type);
  }

  Value lower_conv(const Conv& op, const Quantized& x, const Quantized& w, const Type& type) {
    if (!static_sizes(w.values.shape()) || w.values.type().element_count() == 0) return {};
    const Ints order = to_channels_last(type.rank());
    const Shape shape = permuted(type.shape, order);
    const Quantized input = transposed(x, [&](Value part) { return transpose(part, order); });
    const Quantized weights = transposed(w, taps_first);
    // The formula is fastest in floats, where those are exact.
    const ElementType exact = terms_of(w.values).value() <= most_float_terms ? f32 : i32;
    const Value sums = is_packable(op, weights.values)
                           ? convolve(op, input, w, shape)
                           : direct_conv(op, input.centered(exact), weights.centered(exact), shape);
    return transpose(scaled(sums, input.scale, weights.scale, type.element), inverse_permutation(order));
  }

  Value convolve(Conv op, const Quantized& input, const Quantized& weights, const Shape& shape) {
    if (winograd_) {
      const Value left = left_operand(input).values;
      return winograd_conv(exact_scheme(target_), op, left, taps_first(weights.centered(i16)), shape) / winograd_factor;
    }
    Quantized left;
    Quantized right;
    std::tie(left, right) = operands(input, weights);
    if (left.zero_point) pad_with_zero_point(op, left);
    right = transposed(right, taps_first);
    const Quantized matrix = transposed(right, [](Value part) {
      return reshaped(part, {product(std::span(part.shape()).first(part.rank() - 1)), part.dim(-1)});
    });
    return corrected(packed_conv(op, left.values, right.values, target_), left, matrix,
                     [&] { return window_sums(op, left.values, right.values.shape(), shape); });
  }

  const TargetFacts& target_;
  FixedValues fixed_;
  WeightValues weights_;
  Requantizing requantizing_;
  bool winograd_;
  /// For the remark on the current product.
  bool took_seven_bits_ = false;
};

bool lower_products(Function& function, const TargetFacts& target, bool winograd) {
  const auto widens = [](const auto& node) { return is_any_of<Center, Dequantize>(node->operation()); };
  if (std::ranges::none_of(function.nodes(), widens)) return false;
  Lowering lowering(function, target, winograd);
  return rewrite_values(function, [&](Value value) { return lowering.lower(value); });
}

}  // namespace

bool use_integer_products(Function& function, const TargetFacts& target) {
  return target.integer_left && lower_products(function, target, false);
}

bool use_integer_winograd(Function& function, const TargetFacts& target) {
  return target.integer_left == i16 && lower_products(function, target, true);
}

}  // namespace onnxc::passes
