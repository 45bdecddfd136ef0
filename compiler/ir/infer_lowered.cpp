#include "compiler/ir/infer_lowered.h"

#include "compiler/ir/conv_weights.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/operand_checks.h"
#include "compiler/ir/packing.h"
#include "compiler/ir/rounded_blocks.h"

namespace onnxc::ir {
namespace {

using namespace inference;

class LoweredInference : OperandChecks {
 public:
  using OperandChecks::OperandChecks;

  Type operator()(const PackBlocks& op) const {
    const BlockFormat& format = op.format;
    expect_format(format);
    if (is_rounded(format)) {
      Shape shape = only().shape;
      expect(at(0).element == ElementType::f32 && shape.size() >= 3 && shape.back() == format.panel,
             "only panels of float32 are rounded");
      shape.end()[-2] = ceil_div(shape.end()[-2], format.block);
      shape.back() = layout_of(format).words;
      return {ElementType::u32, shape};
    }
    expect_blocks(0, format.block, at(0).element);
    const auto zero_point = operands_.size() == 3 ? std::optional(at(2).element) : std::nullopt;
    expect(at(0).rank() == 2 && is_integer(at(0).element) && operands_.back()->shape == at(1).shape &&
               at(1).shape == Shape{ceil_div(at(0).shape[0], format.block), at(0).shape[1]} &&
               bit_width(at(0).element) == (is_split(format.bits) ? 8 : format.bits) && at(1).element == format.scale &&
               zero_point == format.zero_point && (!zero_point || is_unsigned_integer(at(0).element)),
           "the operands do not fit the format");
    return blocks_type(format, at(0).shape[0], at(0).shape[1]);
  }

  Type operator()(const Pack& op) const {
    expect(only().rank() >= 2 && op.panel > 0, "only matrices are packed");
    Type result = only();
    result.shape.back() = op.panel;
    result.shape.insert(result.shape.end() - 2, ceil_div(only().shape.back(), op.panel));
    return result;
  }

  Type operator()(const PackedMatMul& op) const {
    const Shape& left = left_shape(op, op.prologue);
    expect(!op.prologue || (!op.left.empty() && at(1).rank() == 3), "a prologue is a formula, before one matrix");
    expect(!op.paired || at(2) == at(1), "the matrices of a pair differ in type");
    const int64_t matrices = op.paired ? 2 : 1;
    Type right = at(1);
    if (!op.choice.empty()) {
      expect(left.size() == 3 && right.rank() == 4 && op.choice.type() == ElementType::i64,
             "a choice takes one matrix of a stack for each batch");
      expect_formula(op.choice, {left[0]});
      right.shape.erase(right.shape.begin());
    }
    if (op.format) {
      expect_format(*op.format);
      expect((at(0).element == ElementType::f32 || is_half(at(0).element)) && !left.empty() && right.rank() >= 3,
             "the operands do not fit the format");
      const std::span<const Dim> batch = batch_of(right, is_rounded(*op.format) ? 3 : right.rank());
      Type expected = blocks_type(*op.format, left.back(), op.columns);
      expected.shape.insert(expected.shape.begin(), batch.begin(), batch.end());
      expect(right == expected, "the operands do not fit the format");
      return with_epilogue(op.epilogue, product_shape(left, batch, left.back(), op.columns), matrices);
    }
    expect_packed(op.columns);
    const Dim depth = at(1).shape.end()[-2] * elements_in_word(at(0).element);
    // The batch axes come first, and the rows may have several axes.
    Shape batch(right.shape.begin(), right.shape.end() - 3);
    if (!batch.empty() && batch.size() + 2 < left.size()) batch.resize(left.size() - 2, 1);
    return with_epilogue(op.epilogue, product_shape(left, batch, depth, op.columns), matrices);
  }

  Type operator()(const PackedConv& op) const {
    const Shape &input = left_shape(op), &weights = at(1).shape;
    const std::optional<BlockFormat> format = format_of(op, at(1));
    expect(input.size() >= 3 && (format || weights.size() == 4), "the input or the packed weights have the wrong rank");
    const Dim columns = floor_div(op.channels, weights[0]);
    format ? expect_format(*format) : expect_packed(columns);
    const Dim runs = weights[0] * elements_in_word(at(0).element);
    const Dim steps = floor_div(input.back(), runs) * element_count(op.kernel);
    const bool fits = format ? at(0).element == ElementType::f32 && weights[1] == ceil_div(columns, format->panel) &&
                                   weights[2] == ceil_div(steps, format->block)
                             : weights[2] == steps;
    const ConvWeights form = conv_weights(op, input.back(), at(1));
    expect(!form.is_plain() || (fits && mod(input.back(), runs) == 0), "the weights do not fit the input");
    expect(form.group_width == 0 || op.left.empty() || longest_run({input, op.left}) == input.back(),
           "weights that are stored by diagonals need each pixel in one piece");
    Shape shape = window_counts(op, std::span(input).subspan(1, input.size() - 2), to_shape(op.kernel));
    shape.insert(shape.begin(), input[0]);
    shape.emplace_back(op.channels);
    return with_epilogue(op.epilogue, shape, 1);
  }

  Type operator()(const DirectMatMul& op) const {
    const Shape left = direct_shape(0, op.left_shape, op.left);
    const Shape right = direct_shape(1, op.right_shape, op.right);
    expect(right.size() >= 2, "a matrix needs two axes");
    const auto batch = std::span(right).first(right.size() - 2);
    return with_epilogue(op.epilogue, product_shape(left, batch, right.end()[-2], right.back()), 1);
  }

  Type operator()(const PlanarConv& op) const {
    return with_epilogue(op.epilogue, conv_shape(op, direct_shape(0, op.left_shape, op.left), at(1).shape), 1);
  }

  Type operator()(const Bands& op) const {
    expect_arguments(*op.body, 0);
    expect(op.binds.size() == op.counts.size() && std::ranges::all_of(op.binds, is_symbol),
           "there must be a symbol for each count");
    const Values& results = op.body->results();
    const Dim repeated = op.counts.empty() ? 0 : op.overlap * product(std::span(op.counts).first(op.counts.size() - 1));
    expect(
        results.size() == 1 && results[0].type().element_count() * product(op.counts) - repeated == product(op.shape),
        "the bands do not fill the shape");
    return {results[0].element(), op.shape};
  }

  Type operator()(const FusedAttention& op) const {
    expect_permutation(op.order, std::ssize(op.shape));
    expect(op.order.size() >= 2 && op.order.back() + 1 == std::ssize(op.order), "the last axis must stay last");
    for (const Expr& formula : {op.query, op.key, op.value, op.bias.empty() ? op.query : op.bias}) {
      expect_formula(formula, op.shape);
      expect(formula.type() == ElementType::f32, "fused attention computes in float32");
    }
    if (!op.mask.empty()) {
      expect_formula(op.mask, op.shape);
      expect(op.mask.type() == ElementType::boolean && !op.bias.empty(), "a mask is boolean, and comes with a bias");
    }
    expect(op.element == ElementType::f32 || is_half(op.element), "fused attention gives floats of at most 32 bits");
    return {op.element, permuted(op.shape, op.order)};
  }

  Type operator()(const auto& /*op*/) const { bug("an operation has no rule for its type"); }

 private:
  void expect_packed(const Dim& columns) const {
    const Shape& packed = at(1).shape;
    expect(can_contract(at(0).element, at(1).element), "contractions do not take {} and {}", long_name(at(0).element),
           long_name(at(1).element));
    const int64_t together = elements_in_word(at(0).element);
    expect(packed.size() >= 3 && packed.back().is_constant() && mod(packed.back(), together) == 0 &&
               packed.end()[-3] == ceil_div(columns * together, packed.back()),
           "the right operand is not packed for these columns");
  }

  static void expect_format(const BlockFormat& format) { expect(is_valid(format), "the format is not valid"); }

  [[nodiscard]] const Shape& left_shape(const auto& op, bool any_formula = false) const {
    if (op.left.empty()) return at(0).shape;
    expect_formula(op.left, op.left_shape);
    expect(op.left.type() == at(0).element && (any_formula || longest_run({op.left_shape, op.left})),
           "the left operand is not a view");
    return op.left_shape;
  }

  /// Of operand `k` of a direct contraction.
  [[nodiscard]] Shape direct_shape(size_t k, const Shape& shape, const Expr& formula) const {
    expect_same_element(0, 1);
    expect(is_float(at(k).element) && !is_half(at(k).element), "direct contractions take float32 or float64");
    if (formula.empty()) return at(k).shape;
    expect_formula(formula, shape);
    expect(formula.type() == at(k).element && formula.reduction_depth() == 0,
           "the formula of an operand has another type, or a reduction");
    return shape;
  }

  [[nodiscard]] Type with_epilogue(const Expr& epilogue, const Shape& shape, int64_t matrices) const {
    expect_formula(epilogue, shape);
    for_each_part(epilogue, [&](const Expr& part) {
      if (part.kind() != Expr::Kind::accumulator) return;
      expect(part.type() == sum_type(at(0).element) && part.operand() < matrices, "there is no such accumulator");
    });
    return {epilogue.type(), shape};
  }
};

}  // namespace

Type infer_lowered_type(const Operation& operation, std::span<const Type* const> operands) {
  return std::visit(LoweredInference(operands), operation);
}

}  // namespace onnxc::ir
