#include "passes/lower/pack_contractions.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "compiler/ir/build.h"
#include "compiler/ir/packing.h"
#include "passes/analysis/fixed_values.h"
#include "passes/lower/layouts.h"
#include "passes/lower/packed_forms.h"
#include "passes/lower/packing_remarks.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"
#include "passes/precision/half_values.h"
#include "passes/precision/quantized_values.h"
#include "passes/precision/tie_weights.h"
#include "passes/simplify/delay_dequantize.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// The kernels take blocks of a multiple of the first size. Longer blocks than the second are cut, to share a slice.
constexpr int64_t block_multiple = 16;
constexpr int64_t longest_block = 128;

bool computes_in_f32(Value x) { return is_float(x.element()) && bit_width(x.element()) <= 32; }

/// The right operand of a product, as it is best kept in memory.
Value as_stored(Value x) {
  const Value half = as_half(x);
  return half ? half : as_f32(x);
}

/// Whether the product is in a narrow type anyway, or the user asked for one.
bool may_round_left(const Node& node) {
  Value source = as_stored(node.operand(1));
  while (is_view(source) || source.as<Concat>() != nullptr) source = source.operand(0);
  return is_half(node.result().element()) || source.as<Narrow>() != nullptr;
}

Value lower_conv(const Node& node, bool is_fixed, const PackingFacts& target) {
  const Conv& op = *node.as<Conv>();
  const Value result = node.result();
  const Ints order = to_channels_last(result.rank());
  const Value input = transpose(as_f32(node.operand(0)), order);
  const Value weights = taps_first(as_stored(node.operand(1)));
  if (!is_packable(op, weights)) {
    remark_not_packed(result);
  } else if (is_fixed) {
    remark_packed(result, node.operand(1), weights.element());
  }
  const Value sums = is_packable(op, weights)
                         ? packed_conv(op, input, weights, target, may_round_left(node))
                         : direct_conv(op, input, as_f32(weights), permuted(result.shape(), order));
  return cast(transpose(sums, inverse_permutation(order)), result.element());
}

/// Gives the operands of a Dequantize the signs and types that PackBlocks takes.
void fit_to_format(Values& operands) {
  const ElementType type = operands[0].element();
  const int64_t middle = 1 << (bit_width(type) - 1);
  if (operands.size() == 2) operands.push_back(zeros(operands[0].function(), {type, operands[1].shape()}));
  Value& zero_points = operands[2];
  if (uniform_number(zero_points) == (is_signed_integer(type) ? 0 : middle)) return operands.pop_back();
  if (is_signed_integer(type)) {
    const ElementType unsigned_type = middle == 128 ? ElementType::u8 : middle == 8 ? ElementType::u4 : ElementType::u2;
    const Value bits = bitcast(operands[0], unsigned_type);
    operands[0] = map(ScalarOp::bit_xor, {bits, scalar_like(bits, static_cast<double>(middle))});
    zero_points =
        is_float(zero_points.element()) ? as_f32(zero_points) + middle : cast(zero_points, ElementType::u8) + middle;
  }
  if (!is_half(zero_points.element())) {
    zero_points = cast(zero_points, is_float(zero_points.element()) ? ElementType::f32 : ElementType::u8);
  }
}

/// `matrix` as the result of PackBlocks, or null if it is not quantized in a way that the kernels take.
Value pack_blocks(const Blocks& matrix, int64_t panel, const PackingFacts& target) {
  Values operands = matrix.operands;
  const int64_t depth = operands[0].dim(0).value();
  const int64_t multiple = std::max(block_multiple, rows_in_group(matrix.bits()));
  const int64_t whole = (ceil_div(depth, multiple) * multiple).value();
  const int64_t block =
      matrix.op.block >= depth ? std::min(whole, longest_block) : std::gcd(matrix.op.block, longest_block);
  if (!target.reads_blocks || matrix.op.axis != 0 || block % multiple != 0) return {};
  if (!is_half(operands[1].element())) operands[1] = as_f32(operands[1]);
  if (matrix.op.levels.empty()) fit_to_format(operands);
  const Dim count = ceil_div(depth, block);
  for (Value& parameter : std::span(operands).subspan(1)) {
    const Dim repeats = parameter.dim(0) == 1 ? count : matrix.op.block / block;
    const Value repeated = stretched(unsqueeze(parameter, 1), {parameter.dim(0), repeats, parameter.dim(1)});
    parameter = slice(reshaped(repeated, {parameter.dim(0) * repeats, parameter.dim(1)}), 0, 0, count);
  }
  const BlockFormat format{panel,
                           matrix.bits(),
                           block,
                           operands[1].element(),
                           operands.size() == 3 ? std::optional(operands[2].element()) : std::nullopt,
                           matrix.op.levels};
  return operands[0].function().make(PackBlocks{format}, operands);
}

/// The scales and zero points of a panel must fill whole words.
int64_t choose_block_panel(const Dim& columns, const PackingFacts& target) {
  std::vector<Panel> panels = target.panels;
  std::erase_if(panels, [](const Panel& panel) { return panel.columns % 4 != 0; });
  return choose_panel(columns, panels.empty() ? target.panels : panels);
}

Value pack_blocks(const Blocks& matrix, const PackingFacts& target) {
  return pack_blocks(matrix, choose_block_panel(matrix.operands[0].dim(1), target), target);
}

/// The same for a stack [count, K, N], as one quantized matrix [count * N, K]. Each matrix starts a
/// panel.
Value pack_stacked_blocks(Value stack, const PackingFacts& target, bool& round_left) {
  const Dim &count = stack.dim(0), &columns = stack.dim(2);
  const Value rows = with_dequantize_last(swap_axes(with_dequantize_last(stack), 1, 2));
  std::optional<Blocks> blocks =
      as_blocks(flipped(with_dequantize_last(reshape(rows, {count * columns, stack.dim(1)}))));
  if (!blocks || blocks->op.axis != 0) return {};
  const int64_t panel = choose_block_panel(columns, target);
  const Dim padded = ceil_div(columns, panel) * panel;
  for (Value& part : blocks->operands) {
    if (padded == columns) break;
    const std::optional<Scalar> same = uniform_value(part);
    const Shape shape{count * padded, part.dim(0)};
    part = flipped(
        same ? filled(part.function(), *same, shape)
             : reshape(padded_to_multiple(reshape(flipped(part), {count, columns, part.dim(0)}), 1, panel), shape));
  }
  round_left = blocks->op.round_left;
  return pack_blocks(*blocks, panel, target);
}

/// Gives an element of a table from the index of its row, which is known only at run time, and its column.
using TableReader = std::function<Expr(Formula&, const Expr& row, const Dim& column)>;

class Packer {
 public:
  Packer(const Function& function, const PackingFacts& target)
      : target_(target), fixed_(function), tied_(transposed_weights(function)) {}

  Value lower(Value value) {
    if (!computes_in_f32(value)) {
      if (value.as<MatMul>() != nullptr || value.as<Conv>() != nullptr) remark_not_packed(value);
      return {};
    }
    if (value.as<Conv>() != nullptr) return lower_conv(value.node(), fixed_.contains(value.operand(1)), target_);
    const Value lowered = value.as<MatMul>() != nullptr   ? lower_matmul(value.node())
                          : value.as<Gather>() != nullptr ? lower_gather(value)
                                                          : Value();
    return lowered ? cast(lowered, value.element()) : Value();
  }

 private:
  Value lower_matmul(const Node& node) {
    const Value b = node.operand(1);
    if (!worth_packing(b.dim(-2), b.dim(-1))) {
      if (b.dim(-2) != 0) remark_not_packed(node.result());
      return {};
    }
    const Value a = as_f32(node.operand(0));
    if (const Value grouped = lower_grouped(a, b, is_half(node.result().element()))) {
      remark_applied({node.result()}, "runs as a grouped GEMM, which reads each chosen matrix where it lies");
      return grouped;
    }
    const std::optional<Blocks> blocks = fixed_.contains(b) ? as_blocks(b) : std::nullopt;
    if (const Value packed = blocks ? pack_blocks(*blocks, target_) : Value()) {
      const PackedMatMul op{b.dim(1), Expr::accumulator(), blocks.value().op.round_left,
                            packed.as<PackBlocks>()->format};
      remark_packed(node.result(), packed.as<PackBlocks>()->format);
      return a.function().make(op, {a, packed});
    }
    const Value stored = as_stored(b);
    if (fixed_.contains(b)) remark_packed(node.result(), b, stored.element());
    return packed_matmul(a, stored, target_, may_round_left(node));
  }

  /// A product with matrices that are gathered from a fixed stack reads them where they are, packed at compile time.
  Value lower_grouped(Value a, Value b, bool round_left) {
    const bool swapped = b.as<Transpose>() != nullptr && b.as<Transpose>()->order == Ints{0, 2, 1};
    const Value chosen = swapped ? b.operand(0) : b;
    if (chosen.as<Gather>() == nullptr || chosen.as<Gather>()->axis != 0 || chosen.rank() != 3 ||
        chosen.operand(0).rank() != 3 || a.dim(0) != b.dim(0) || !fixed_.contains(chosen.operand(0))) {
      return {};
    }
    const Value stack = swapped ? swap_axes(chosen.operand(0), 1, 2) : chosen.operand(0);
    PackedMatMul op{b.dim(2), Expr::accumulator(), round_left};
    Value packed = pack_stacked_blocks(stack, target_, op.round_left);
    if (packed) {
      op.format = packed.as<PackBlocks>()->format;
      packed = reshape(packed, {stack.dim(0), floor_div(packed.dim(0), stack.dim(0)), packed.dim(1), packed.dim(2)});
    } else {
      packed = pack(as_stored(stack), target_);
    }
    Formula formula(a.function(), {a.dim(0)}, {a, packed});
    op.choice = checked_index(formula.read(chosen.operand(1), formula.index()), stack.dim(0));
    return a.function().make(op, formula.operands());
  }

  /// Reads an embedding in the form in which it is stored, which for a tied one is that of its product.
  Value lower_gather(Value rows) {
    const Value table = rows.operand(0);
    if (rows.as<Gather>()->axis != 0 || table.rank() != 2 || !fixed_.contains(table)) return {};
    if (const std::optional<Blocks> blocks = as_blocks(flipped(table))) return look_up(rows, block_reader(*blocks));
    if (tied_.contains(table) && worth_packing(table.dim(1), table.dim(0))) {
      const Value packed = pack(as_stored(flipped(table)), target_);
      return look_up(rows, [&](Formula& formula, const Expr& row, const Dim& column) {
        const Expr panel = row / Expr(packed.dim(2));
        return formula.read_at(packed, {panel, column, row - panel * Expr(packed.dim(2))});
      });
    }
    const Value half = as_half(table);
    return half && half != table ? gather(half, rows.operand(1), 0) : Value();
  }

  [[nodiscard]] TableReader block_reader(const Blocks& transposed) const {
    if (const Value packed = pack_blocks(transposed, target_)) {
      return [packed, depth = transposed.operands[0].dim(0)](Formula& formula, const Expr& row, const Dim& column) {
        const auto read = [&](const Expr& position) { return formula.read_flat(packed, position); };
        return block_element(packed.as<PackBlocks>()->format, depth, read, column, row);
      };
    }
    return [transposed](Formula& formula, const Expr& row, const Dim& column) {
      const auto read = [&](size_t k) {
        std::vector<Expr> index{row, column};
        Expr& blocked = index[1 - transposed.op.axis];
        if (k > 0) blocked = blocked / Expr(Dim(transposed.op.block));
        const Expr stored = formula.read_at(flipped(transposed.operands[k]), index);
        return k > 0 || transposed.op.levels.empty() ? cast(stored, ElementType::f32)
                                                     : level_at(transposed.op.levels, stored);
      };
      return (transposed.operands.size() == 3 ? read(0) - read(2) : read(0)) * read(1);
    };
  }

  static Value look_up(Value rows, const TableReader& read) {
    Formula formula(rows.function(), rows.shape());
    const Expr index = formula.read(rows.operand(1), {formula.index().begin(), formula.index().end() - 1});
    return formula.finish(read(formula, checked_index(index, rows.operand(0).dim(0)), formula.index(-1)));
  }

  const PackingFacts& target_;
  FixedValues fixed_;
  std::unordered_set<Value, ValueHash> tied_;
};

}  // namespace

bool pack_contractions(Function& function, const PackingFacts& target) {
  Packer packer(function, target);
  return rewrite_values(function, [&](Value value) { return packer.lower(value); });
}

}  // namespace onnxc::passes
