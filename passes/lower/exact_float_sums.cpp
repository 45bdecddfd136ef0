#include "passes/lower/exact_float_sums.h"

#include <algorithm>
#include <optional>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

constexpr double exact_limit = 1 << 24;
/// Shorter pieces would spend more on storing their sums than on making them.
constexpr int64_t shortest_piece = 128;
/// Each piece of a convolution is a node of its own.
constexpr int64_t most_conv_pieces = 32;

/// The largest magnitude of the elements of an operand.
double magnitude_of(Value x) {
  if (const auto* source = x.as<Constant>(); source != nullptr && source->tensor.size() > 0) {
    const auto [low, high] = std::ranges::minmax(source->tensor.to_doubles());
    return std::max(-low, high);
  }
  const bool centered = x.as<Center>() != nullptr;
  const bool widened = centered || (is_map(x, ScalarOp::cast) && is_integer(x.operand(0).element()));
  const ElementType type = widened ? x.operand(0).element() : x.element();
  const double low = Scalar::lowest(type).as_double();
  const double high = Scalar::highest(type).as_double();
  const std::optional<double> middle = centered && x.node().operands().size() == 2 ? uniform_number(x.operand(1)) : 0.0;
  return middle ? std::max(*middle - low, high - *middle) : high - low;
}

/// How many products of the two operands can be summed exactly.
int64_t exact_terms(const Node& node) {
  double largest = 1;
  for (const Value operand : node.operands()) largest *= std::max(magnitude_of(operand), 1.0);
  return static_cast<int64_t>(exact_limit / largest);
}

/// Pads `axis` to `pieces` of `length`, and makes the pieces a new first axis.
Value in_pieces(Value x, int64_t axis, const Dim& pieces, const Dim& length) {
  const Shape none(x.rank(), 0);
  Shape after = none;
  after[axis] = pieces * length - x.dim(axis);
  Shape shape = x.shape();
  shape[axis] = length;
  shape.insert(shape.begin() + axis, pieces);
  Ints order = identity_permutation(x.rank() + 1);
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  return transpose(reshape(pad(as_f32(x), none, after, Scalar()), shape), order);
}

Value split_matmul(Value a, Value b, int64_t terms, const Type& type) {
  const Dim pieces = ceil_div(a.dim(-1), terms);
  if (pieces == 1) return cast(matmul(as_f32(a), as_f32(b)), type.element);
  if (b.rank() == 2) a = reshape(a, {product(std::span(a.shape()).first(a.rank() - 1)), a.dim(-1)});
  const Dim length = ceil_div(a.dim(-1), pieces);
  const Value sums = matmul(in_pieces(a, a.rank() - 1, pieces, length), in_pieces(b, b.rank() - 2, pieces, length));
  return reshape(reduce(ReduceKind::sum, cast(sums, type.element), {0}), type.shape);
}

std::optional<Values> split_conv(const Conv& op, Value input, Value weights, int64_t terms) {
  const int64_t channels = weights.dim(1).value();
  const int64_t length = terms / product(std::span(weights.shape()).subspan(2)).value();
  if (length < channels && (op.groups != 1 || length * most_conv_pieces < channels)) return std::nullopt;
  Value total;
  for (int64_t first = 0; first < channels; first += length) {
    const int64_t count = std::min(length, channels - first);
    const Value part = length < channels ? slice(input, 1, first, count) : input;
    const Value sums =
        cast(input.function().make(op, {as_f32(part), as_f32(slice(weights, 1, first, count))}), input.element());
    total = total ? total + sums : sums;
  }
  return Values{total};
}

}  // namespace

bool use_exact_float_sums(Function& function) {
  return function.rewrite([](const Node& node) -> std::optional<Values> {
    if (!is_any_of<MatMul, Conv>(node.operation()) || node.result().element() != ElementType::i32) return std::nullopt;
    const Value right = node.operand(1);
    const int64_t terms = exact_terms(node);
    if (terms < shortest_piece || right.type().element_count() == 0) return std::nullopt;
    if (const auto* conv = node.as<Conv>()) {
      return static_sizes(right.shape()) ? split_conv(*conv, node.operand(0), right, terms) : std::nullopt;
    }
    if (!right.dim(-2).is_constant()) return std::nullopt;
    return Values{split_matmul(node.operand(0), right, terms, node.result().type())};
  });
}

}  // namespace onnxc::passes
