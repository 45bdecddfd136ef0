#include "compiler/ir/decompose.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "compiler/ir/build.h"
#include "compiler/ir/conv_weights.h"
#include "compiler/ir/convolution.h"
#include "compiler/ir/decision_trees.h"
#include "compiler/ir/fit_scales.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/infer.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/rounded_blocks.h"
#include "compiler/ir/sampling.h"

namespace onnxc::ir {
namespace {

using Index = std::vector<Dim>;
using ElementAt = std::function<Expr(const Index&)>;

Expr widened(const Expr& x) { return cast(x, summed_as(x.type())); }

/// Reduces `element` over the given axes of `shape`, at `index` in the others. Neighbouring axes become one loop.
Expr reduce_over(ReduceKind kind, const Shape& shape, std::span<const int64_t> axes, Index index,
                 const ElementAt& element) {
  if (axes.empty()) return element(index);
  size_t run = 1;
  while (run < axes.size() && axes[run] == axes[run - 1] + 1) ++run;
  const auto merged = std::span(shape).subspan(axes.front(), run);
  return Expr::reduce(kind, product(merged), [&](const Dim& position) {
    std::ranges::copy(unflatten_index(position, merged), index.begin() + axes.front());
    return reduce_over(kind, shape, axes.subspan(run), index, element);
  });
}

/// `parts(k)` for the k with `ends[k - 1] <= position < ends[k]`, found by bisection.
Expr pick_part(const Dim& position, const std::vector<Dim>& ends, size_t first, size_t last,
               const std::function<Expr(size_t)>& parts) {
  if (first == last) return parts(first);
  const size_t middle = (first + last) / 2;
  const Expr earlier = pick_part(position, ends, first, middle, parts);
  return select(less(position, ends[middle]), earlier, pick_part(position, ends, middle + 1, last, parts));
}

class Decomposer {
 public:
  Decomposer(Function& function, const Values& operands, const Type& type)
      : function_(function), operands_(operands), type_(type), formula_(function, type.shape) {}

  std::optional<Value> operator()(const auto& /*other*/) { return std::nullopt; }

  std::optional<Value> operator()(const Dims& op) {
    if (op.values.empty()) return constant(function_, Tensor::zeros(op.element, op.shape));
    std::vector<Dim> ends;
    while (ends.size() < op.values.size()) ends.emplace_back(std::ssize(ends) + 1);
    return finish(pick_part(flatten_index(index(), type_.shape), ends, 0, ends.size() - 1,
                            [&](size_t k) { return Expr(op.values[k]); }));
  }

  std::optional<Value> operator()(const Map& op) {
    std::vector<Expr> arguments;
    for (const Value operand : operands_) arguments.push_back(formula_.read_broadcast(operand));
    return finish(Expr::apply(op.op, arguments, op.target));
  }

  std::optional<Value> operator()(const Reshape& /*op*/) {
    return finish(formula_.read_flat(x(), flatten_index(index(), type_.shape)));
  }

  std::optional<Value> operator()(const Transpose& op) {
    return finish(formula_.read(x(), permuted(index(), inverse_permutation(op.order))));
  }

  std::optional<Value> operator()(const Slice& op) {
    Index source = index();
    for (size_t axis = 0; axis < source.size(); ++axis) source[axis] = op.starts[axis] + source[axis] * op.steps[axis];
    return finish(formula_.read(x(), source));
  }

  std::optional<Value> operator()(const Broadcast& op) {
    Index source(index().end() - x().rank(), index().end());
    for (int64_t k = 1; k <= x().rank(); ++k) {
      if (x().dim(-k) != op.shape.end()[-k]) source.end()[-k] = source.end()[-k] * min(max(x().dim(-k) - 1, 0), 1);
    }
    return finish(formula_.read(x(), source));
  }

  std::optional<Value> operator()(const Concat& op) {
    std::vector<Dim> ends;
    for (const Value part : operands_) ends.push_back((ends.empty() ? 0 : ends.back()) + part.dim(op.axis));
    return finish(pick_part(index()[op.axis], ends, 0, ends.size() - 1, [&](size_t k) {
      Index source = index();
      if (k > 0) source[op.axis] = source[op.axis] - ends[k - 1];
      return formula_.read(operands_[k], source);
    }));
  }

  std::optional<Value> operator()(const Pad& op) {
    Index source = index();
    Expr inside = Expr::constant(ElementType::boolean, 1);
    for (size_t axis = 0; axis < source.size(); ++axis) {
      source[axis] = source[axis] - op.before[axis];
      inside = inside && in_bounds(source[axis], x().shape()[axis]);
    }
    const Expr element = formula_.read(x(), source);
    return finish(select(inside, element, formula_.read_broadcast(operands_[1])));
  }

  std::optional<Value> operator()(const Gather& op) {
    const auto first = index().begin() + op.axis;
    const auto last = first + operands_[1].rank();
    std::vector<Expr> source(index().begin(), first);
    source.push_back(checked_index(formula_.read(operands_[1], {first, last}), x().dim(op.axis)));
    source.insert(source.end(), last, index().end());
    return finish(formula_.read_at(x(), source));
  }

  std::optional<Value> operator()(const Reduce& op) {
    if (x().type().element_count() == 0) return finish(Expr::constant(identity_of(op.kind, type_.element)));
    return finish(reduce_over(op.kind, x().shape(), op.axes, index(), wide_elements()));
  }

  std::optional<Value> operator()(const MatMul& /*op*/) {
    return finish(Expr::reduce(ReduceKind::sum, x().dim(-1), [&](const Dim& k) {
      Index left = index();
      Index right = index();
      left.back() = right.end()[-2] = k;
      const Expr factor = widened(formula_.read_broadcast(x(), left));
      return factor * widened(formula_.read_broadcast(operands_[1], right));
    }));
  }

  std::optional<Value> operator()(const Conv& op) {
    const auto operand = [&](Value tensor) {
      return ConvOperand{tensor.shape(), [this, tensor](const Index& at) { return formula_.read(tensor, at); }};
    };
    return finish(convolution_sum(op, operand(x()), operand(operands_[1]), index()));
  }

  std::optional<Value> operator()(const Resample& op) { return as_formulas(op, operands_); }
  std::optional<Value> operator()(const SamplePoints& op) { return as_formulas(op, operands_, type_.shape); }
  std::optional<Value> operator()(const DecisionTrees& op) { return trees::as_formulas(op, operands_); }

  std::optional<Value> operator()(const Softmax& op) {
    const Ints axes{op.axis};
    const ElementAt score = wide_elements();
    const Expr largest = reduce_over(ReduceKind::max, type_.shape, axes, index(), score);
    const ElementAt weight = [&](const Index& at) { return apply(ScalarOp::exp, score(at) - largest); };
    const Expr total = reduce_over(ReduceKind::sum, type_.shape, axes, index(), weight);
    return finish(weight(index()) * (Expr::constant(total.type(), 1) / total));
  }

  std::optional<Value> operator()(const Normalize& op) {
    Ints axes(type_.rank() - op.first_axis);
    std::iota(axes.begin(), axes.end(), op.first_axis);
    const auto mean_of = [&](const ElementAt& element) {
      const Expr sum = reduce_over(ReduceKind::sum, type_.shape, axes, index(), element);
      return sum / cast(product(std::span(type_.shape).subspan(op.first_axis)), sum.type());
    };
    const ElementAt element = wide_elements();
    const Expr mean = op.centered ? mean_of(element) : Expr();
    const ElementAt deviation = [&](const Index& at) { return op.centered ? element(at) - mean : element(at); };
    const Expr variance = mean_of([&](const Index& at) { return deviation(at) * deviation(at); });
    const Expr spread = apply(ScalarOp::sqrt, variance + Expr::constant(variance.type(), op.epsilon));
    return finish(deviation(index()) * (Expr::constant(spread.type(), 1) / spread));
  }

  std::optional<Value> operator()(const Attention& op) {
    const auto wide = [&](size_t k) { return cast(operands_[k], summed_as(type_.element)); };
    const Value query = wide(0) * op.scale;
    Value scores = matmul(query, swap_axes(wide(1), -1, -2));
    if (operands_.size() == 5) scores = select(operands_[4], scores, scalar_like(scores, 0));
    if (operands_.size() >= 4) scores = scores + wide(3);
    Value weights = function_.make(Softmax{scores.rank() - 1}, {scores});
    if (op.zero_nan_rows) {
      const Value undefined = map(ScalarOp::is_nan, {weights});
      weights = select(undefined, scalar_like(weights, 0), weights);
    }
    return cast(matmul(weights, wide(2)), type_.element);
  }

  std::optional<Value> operator()(const Narrow& op) {
    const Expr value = widened(formula_.read(x(), index()));
    const auto number = [&](double n) { return Expr::constant(value.type(), n); };
    const double limit = largest_finite(op.element);
    const Expr finite = less(apply(ScalarOp::abs, value), number(std::numeric_limits<double>::infinity()));
    return finish(select(finite, minimum(maximum(value, number(-limit)), number(limit)), value));
  }

  std::optional<Value> operator()(const SplitBytes& op) {
    const int64_t bits = bit_width(op.element);
    Index source = index();
    source.back() = floor_div(source.back(), 8 / bits);
    const Expr shift = cast(mod(index().back(), 8 / bits) * bits, ElementType::u8);
    return finish(Expr::apply(ScalarOp::shift_right, {formula_.read(x(), source), shift}));
  }

  std::optional<Value> operator()(const Dequantize& op) {
    const Expr stored = formula_.read(x(), index());
    const Expr value = op.levels.empty() ? cast(stored, ElementType::f32) : level_at(op.levels, stored);
    const Expr steps = operands_.size() == 3 ? value - of_block(2, op) : value;
    return finish(steps * of_block(1, op));
  }

  std::optional<Value> operator()(const Quantize& op) {
    const Expr real = formula_.read(x(), index());
    const Expr steps = apply(ScalarOp::round, real / of_block(1, op));
    const Expr value = operands_.size() == 3 ? steps + of_block(2, op) : steps;
    const Expr low = Expr::constant(ElementType::f32, lowest_value(op));
    const Expr high = Expr::constant(ElementType::f32, highest_value(op));
    const Expr raised = select(less(low, value), value, low);
    return finish(select(less(raised, high), raised, high));
  }

  std::optional<Value> operator()(const FitScales& op) { return fit_scales(op, x()); }

  std::optional<Value> operator()(const Center& /*op*/) {
    const Expr value = cast(formula_.read(x(), index()), type_.element);
    return finish(operands_.size() == 2 ? value - cast(formula_.read_broadcast(operands_[1]), type_.element) : value);
  }

  std::optional<Value> operator()(const PackBlocks& op) {
    return is_rounded(op.format) ? round_panels(op.format, x()) : finish(block_word(formula_, op.format, operands_));
  }

  std::optional<Value> operator()(const Pack& op) {
    Index source(index().begin(), index().end() - 3);
    source.insert(source.end(), {index().end()[-2], index().end()[-3] * op.panel + index().back()});
    return finish(
        select(less(source.back(), x().dim(-1)), formula_.read(x(), source), Expr::constant(type_.element, 0)));
  }

  std::optional<Value> operator()(const PackedMatMul& op) {
    const Value input = left(op);
    Values sums;
    for (Value packed : std::span(operands_).subspan(1, op.paired ? 2 : 1)) {
      if (!op.choice.empty())
        packed = gather(packed, Formula(function_, {input.dim(0)}, operands_).finish(op.choice), 0);
      Value right =
          op.format ? dequantized(packed, *op.format, input.dim(-1), op.columns) : unpacked(packed, op.columns);
      while (right.rank() > 2 && right.rank() < input.rank()) right = unsqueeze(right, right.rank() - 2);
      sums.push_back(function_.make(MatMul{}, {cast(input, right.element()), right}));
    }
    return with_epilogue(op.epilogue, sums);
  }

  std::optional<Value> operator()(const PackedConv& op) {
    const Value input = left(op);
    const int64_t rank = type_.rank();
    const ConvWeights form = conv_weights(op, input.dim(-1), operands_[1].type());
    const int64_t groups = form.group_width != 0 ? op.channels / form.group_width : operands_[1].dim(0).value();
    Ints channels_first = identity_permutation(rank);
    std::rotate(channels_first.begin() + 1, channels_first.end() - 1, channels_first.end());
    Shape kernel = to_shape(op.kernel);
    kernel.insert(kernel.begin(), op.channels);
    kernel.push_back(floor_div(input.dim(-1), groups));
    const Value stored = operands_[1];
    const std::optional<BlockFormat> format = format_of(op, stored.type());
    const Value matrices =
        format ? dequantized(reshape(stored, {groups, stored.dim(1), stored.dim(2), layout_of(*format).words}), *format,
                             product(std::span(kernel).subspan(1)), op.channels / groups)
               : unpacked(stored, floor_div(op.channels, stored.dim(0)));
    const Value weights = form.is_plain() ? transpose(reshape(swap_axes(matrices, 1, 2), kernel), channels_first)
                                          : plain_weights(op, form, matrices);
    const Value sums = function_.make(Conv{op.strides, op.dilations, op.pads_before, op.pads_after, groups},
                                      {transpose(cast(input, weights.element()), channels_first), weights});
    return with_epilogue(op.epilogue, {transpose(sums, inverse_permutation(channels_first))});
  }

  std::optional<Value> operator()(const DirectMatMul& op) {
    const Value right =
        op.right.empty() ? operands_[1] : Formula(function_, op.right_shape, operands_).finish(op.right);
    return with_epilogue(op.epilogue, {function_.make(MatMul{}, {left(op), right})});
  }

  std::optional<Value> operator()(const PlanarConv& op) {
    const Conv conv{op.strides, op.dilations, op.pads_before, op.pads_after, op.groups};
    return with_epilogue(op.epilogue, {function_.make(conv, {left(op), operands_[1]})});
  }

  std::optional<Value> operator()(const FusedAttention& op) {
    Values inputs;
    for (const auto& [shape, element] : inputs_of(op))
      inputs.push_back(Formula(function_, shape, operands_).finish(element));
    return cast(transpose(function_.make(Attention{1, op.zero_nan_rows}, inputs), op.order), op.element);
  }

 private:
  [[nodiscard]] Value x() const { return operands_.front(); }
  [[nodiscard]] const Index& index() const { return formula_.index(); }
  Value finish(const Expr& element) { return formula_.finish(cast_to_result(element)); }

  [[nodiscard]] Expr cast_to_result(const Expr& element) const {
    return element.type() == type_.element ? element : cast(element, type_.element);
  }

  ElementAt wide_elements() {
    return [this](const Index& at) { return widened(formula_.read(x(), at)); };
  }

  /// The scale or the zero point at the result's index.
  Expr of_block(size_t operand, const auto& op) {
    Index source = index();
    if (op.block > 1) source[op.axis] = floor_div(source[op.axis], op.block);
    return cast(formula_.read_broadcast(operands_[operand], source), ElementType::f32);
  }

  [[nodiscard]] Value left(const auto& op) const {
    return op.left.empty() ? x() : Formula(function_, op.left_shape, operands_).finish(op.left);
  }

  /// A right operand as a matrix, in the type of the sums.
  [[nodiscard]] Value unpacked(Value stored, const Dim& columns) const {
    const Value packed = cast(stored, sum_type(x().element()));
    const int64_t together = elements_in_word(x().element());
    const auto with_batch = [&](Shape shape) {
      shape.insert(shape.begin(), packed.shape().begin(), packed.shape().end() - 3);
      return shape;
    };
    const Dim padded = floor_div(packed.dim(-3) * packed.dim(-1), together);
    const Value words = reshape(swap_axes(packed, -3, -2), with_batch({packed.dim(-2), padded, together}));
    return slice(reshape(swap_axes(words, -2, -1), with_batch({packed.dim(-2) * together, padded})), -1, 0, columns);
  }

  [[nodiscard]] Value dequantized(Value stored, const BlockFormat& format, const Dim& depth, const Dim& columns) const {
    Shape shape(stored.shape().begin(), stored.shape().end() - 3);
    shape.insert(shape.end(), {depth, columns});
    Formula matrix(function_, shape);
    Index first(matrix.index().begin(), matrix.index().end() - 2);
    first.resize(stored.rank());
    const Dim start = flatten_index(first, stored.shape());
    const auto read = [&](const Expr& position) { return matrix.read_flat(stored, position + start); };
    return matrix.finish(block_element(format, depth, read, matrix.index(-2), matrix.index(-1)));
  }

  Value with_epilogue(const Expr& epilogue, const Values& sums) {
    return finish(transform(formula_.adopt(epilogue, operands_), [&](const Expr& part) -> std::optional<Expr> {
      if (part.kind() != Expr::Kind::accumulator) return std::nullopt;
      return formula_.read(sums[part.operand()], index());
    }));
  }

  Function& function_;
  const Values& operands_;
  const Type& type_;
  Formula formula_;
};

}  // namespace

std::optional<Value> decompose(Function& function, const Operation& operation, const Values& operands) {
  std::vector<const Type*> operand_types;
  for (const Value operand : operands) operand_types.push_back(&operand.type());
  const std::vector<Type> types = infer_types(operation, operand_types);
  if (types.size() != 1) return std::nullopt;
  return std::visit(Decomposer(function, operands, types.front()), operation);
}

}  // namespace onnxc::ir
