#include "backends/cpu/passes/direct_products.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/operands.h"
#include "passes/analysis/fixed_values.h"
#include "passes/lower/packed_forms.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// A dot product of fewer vectors spends most of its time on adding up the lanes.
constexpr int64_t fewest_dot_vectors = 4;
/// Columns that fill no more than this share of a vector are better taken as dot products.
constexpr int64_t narrow_share = 4;

/// A result of at most this many elements, in sides of at most this, has too few tiles for threads to share without
/// each reading both operands. A long sum for it is cut into pieces, which is known as split-K.
constexpr int64_t largest_split_result = 1 << 16;
constexpr int64_t longest_split_side = 512;
/// Adding up the pieces then costs under 1%.
constexpr int64_t shortest_piece = 512;
constexpr int64_t most_pieces = 32;

/// Such a product runs as a grouped GEMM.
bool is_chosen_from_weights(Value b, FixedValues& fixed) {
  if (b.as<Transpose>() != nullptr) b = b.operand(0);
  return b.as<Gather>() != nullptr && b.as<Gather>()->axis == 0 && b.rank() == 3 && b.operand(0).rank() == 3 &&
         fixed.contains(b.operand(0));
}

/// With the columns of `b` stored one after the other.
Value dot_products(Value a, Value b, const Expr& sums) {
  const Value columns = swap_axes(b, -2, -1);
  std::vector<Dim> index = indices_over(b.shape());
  std::swap(index.end()[-2], index.back());
  const Expr element = Expr::load(1, b.element(), flatten_index(index, columns.shape()));
  return a.function().make(DirectMatMul{.epilogue = sums, .right_shape = b.shape(), .right = element}, {a, columns});
}

bool suits_split_sums(Value product) {
  const Dim& depth = product.operand(0).dim(-1);
  return product.type().element_count().range().max <= largest_split_result &&
         product.type().element_count() == product.dim(-2) * product.dim(-1) && product.rank() < largest_rank &&
         max(product.dim(-2), product.dim(-1)).range().max <= longest_split_side &&
         depth.range().max >= 4 * shortest_piece;
}

/// The pieces are a batch, and one more product takes what is left over. They do not depend on the threads.
Value in_pieces(Value a, Value b, const std::function<Value(Value, Value)>& multiply) {
  const Dim &rows = a.dim(-2), &columns = b.dim(-1), &depth = a.dim(-1);
  const Dim pieces = max(min(floor_div(depth, 2 * shortest_piece) * 2, most_pieces), 1);
  const Dim length = floor_div(depth, pieces);
  const Dim whole = pieces * length;
  const Value left = reshaped(a, {rows, depth});
  const Value right = reshaped(b, {depth, columns});
  const Value parts = multiply(swap_axes(reshaped(slice(left, 1, 0, whole), {rows, pieces, length}), 0, 1),
                               reshaped(slice(right, 0, 0, whole), {pieces, length, columns}));
  const Value sums = reshaped(reduce(ReduceKind::sum, parts, {0}), {rows, columns});
  if (whole == depth) return sums;
  return sums + multiply(slice(left, 1, whole, depth - whole), slice(right, 0, whole, depth - whole));
}

Value lower_matmul(Value product, FixedValues& fixed, const TargetFacts& target) {
  const Value a = product.operand(0);
  const Value b = product.operand(1);
  if (!is_float(product.element()) || b.dim(-2) == 0 || fixed.contains(product)) return {};
  if (b.dim(-2) == 1) return a * b;
  const ElementType type = product.element() == ElementType::f64 ? ElementType::f64 : ElementType::f32;
  const bool is_narrow = b.dim(-1).range().max <= std::max<int64_t>(target.lanes / narrow_share, 2);
  const bool as_dots = is_narrow && b.dim(-2).range().max >= fewest_dot_vectors * target.lanes;
  // A formula does as well with what is both short and narrow, and fuses with its neighbours.
  if (!as_dots && !worth_packing(b.dim(-2), b.dim(-1))) return {};
  const bool is_weight = fixed.contains(b) || is_chosen_from_weights(b, fixed);
  if (type == ElementType::f32 && is_weight && (!as_dots || dequantized_source(b))) return {};
  remark_applied({product}, as_dots ? "runs as dot products, since it has few columns"
                                    : "runs as a GEMM that reads both operands where they lie");
  const auto multiply = [&](Value left, Value right) {
    const Expr sums = Expr::accumulator(type);
    return as_dots ? dot_products(left, right, sums) : a.function().make(DirectMatMul{.epilogue = sums}, {left, right});
  };
  const Value left = cast(a, type);
  const Value right = cast(b, type);
  return cast(!is_weight && suits_split_sums(product) ? reshaped(in_pieces(left, right, multiply), product.shape())
                                                      : multiply(left, right),
              product.element());
}

/// The rows become batch axes of matrices that have one row, and batch axes may come in any order.
Value with_operands_transposed(Value transposed) {
  const Value source = transposed.operand(0);
  const Value product = without_reshapes(source);
  const auto* op = product.as<DirectMatMul>();
  Ints order = transposed.as<Transpose>()->order;
  if (op == nullptr || !op->right.empty() || !is_sole_use(source) || order.back() != source.rank() - 1 ||
      source.dim(-1) != product.dim(-1) || source.rank() < product.rank() || source.rank() >= largest_rank ||
      !std::equal(product.shape().begin(), product.shape().end() - 2, source.shape().begin()) ||
      source.type().element_count() != product.type().element_count()) {
    return {};
  }
  order.push_back(source.rank());
  const auto respelled = [&](Value operand, bool has_rows) {
    Shape shape(source.rank() + 1, 1);
    std::copy(operand.shape().begin(), operand.shape().end() - 2, shape.begin());
    for (int64_t axis = product.rank() - 2; has_rows && axis < source.rank() - 1; ++axis)
      shape[axis] = source.dim(axis);
    if (!has_rows) shape.end()[-2] = operand.dim(-2);
    shape.back() = operand.dim(-1);
    return transpose(reshaped(operand, shape), order);
  };
  const Value a = respelled(product.operand(0), true);
  return reshaped(a.function().make(*op, {a, respelled(product.operand(1), false)}), transposed.shape());
}

}  // namespace

bool use_direct_products(Function& function, const TargetFacts& target) {
  FixedValues fixed(function);
  const bool changed = rewrite_values(function, [&](Value value) {
    return value.as<MatMul>() != nullptr ? lower_matmul(value, fixed, target) : Value();
  });
  if (!changed) return false;
  rewrite_values(function, [](Value value) {
    return value.as<Transpose>() != nullptr ? with_operands_transposed(value) : Value();
  });
  return true;
}

}  // namespace onnxc::passes
