// Products with weights of a few bits, whose other operand stays in floats. All of them come down to ir::Dequantize,
// which the kernels read without expanding it.

#include <algorithm>
#include <numeric>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/quantization.h"

namespace onnxc::frontend::ops {
namespace {

/// The attributes that describe a [columns, depth] matrix.
struct Blocking {
  explicit Blocking(const Op& op)
      : columns(op.required<int64_t>("N")),
        depth(op.required<int64_t>("K")),
        block(op.required<int64_t>("block_size")) {
    if (std::min({columns, depth, block}) < 1) fail("N, K and block_size must be positive");
  }

  int64_t columns;
  int64_t depth;
  int64_t block;
};

/// Blocks whose rows all belong to one group of g_idx.
struct GroupedRows {
  /// `block` for each block. The depth stands for a row that only fills one up.
  Ints rows;
  Ints groups;
};

GroupedRows rows_by_group(Value given, const Blocking& sizes, int64_t group_count) {
  const auto* source = given.as<Constant>();
  if (source == nullptr) unimplemented("input g_idx must be a constant");
  require_integer(given, "g_idx");
  const Ints groups = source->tensor.to_ints();
  if (std::ssize(groups) < sizes.depth) fail("g_idx must name a group for each of the {} rows", sizes.depth);
  std::vector<Ints> members(group_count);
  for (int64_t row = 0; row < sizes.depth; ++row) {
    if (groups[row] < 0 || groups[row] >= group_count)
      fail("g_idx names group {}, but there are {}", groups[row], group_count);
    members[groups[row]].push_back(row);
  }
  GroupedRows result;
  for (int64_t group = 0; group < group_count; ++group) {
    result.rows.resize(result.groups.size() * sizes.block, sizes.depth);
    result.rows.insert(result.rows.end(), members[group].begin(), members[group].end());
    result.groups.resize(ceil_div(std::ssize(result.rows), sizes.block).value(), group);
  }
  return result;
}

/// Puts the rows of each group together: in the weights at compile time, and in the columns of `a` in each run.
Value product_by_groups(Value a, const Quantized& b, Value groups, const Blocking& sizes) {
  ir::Function& function = a.function();
  const int64_t group_count = ceil_div(sizes.depth, sizes.block).value();
  require_equal(function, b.scale.dim(1), group_count, "there must be a scale for each group");
  require_rank_at_least(a, 1);
  a = with_shape(a, replacing(a.shape(), a.rank() - 1, sizes.depth), "the input must have K columns");
  GroupedRows grouped = rows_by_group(groups, sizes, group_count);
  if (grouped.rows != axis_range(0, sizes.depth)) {
    const Shape none(a.rank(), 0);
    const Shape filler = replacing(none, a.rank() - 1, std::ssize(grouped.rows) > sizes.depth ? 1 : 0);
    a = gather(pad(a, none, filler, Scalar::from_int(a.element(), 0)), int_list(function, grouped.rows), -1);
  }
  std::ranges::replace(grouped.rows, sizes.depth, 0);
  const auto rows_of = [&](Value matrix, const Ints& rows) {
    const std::optional<Scalar> same = uniform_value(matrix);
    return same ? filled(function, *same, {std::ssize(rows), sizes.columns})
                : gather(swap_axes(matrix, 0, 1), int_list(function, rows), 0);
  };
  const Quantized sorted = {rows_of(b.values, grouped.rows), rows_of(b.scale, grouped.groups),
                            rows_of(b.zero_point, grouped.groups)};
  return matmul(a, dequantize_blocks(sorted, 0, sizes.block));
}

Value matmul_n_bits(Op& op) {
  op.refuse_flags({"weight_prepacked"});
  const Value a = op.input(0);
  const int64_t bits = op.attribute("bits", 4);
  const Blocking sizes(op);
  const auto by_column = [&](Value x) {
    return reshape(x, {sizes.columns, floor_div(product(x.shape()), sizes.columns)});
  };
  const Value scale = by_column(op.input(2));
  Quantized b = {unpacked(by_column(op.input(1)), bits, sizes.depth), scale, {}};
  const Value given = op.optional_input(3);
  b.zero_point = !given                      ? middle_for_each(scale, bits)
                 : is_float(given.element()) ? by_column(given)
                                             : unpacked(by_column(given), bits, scale.dim(1));
  const bool round_left = allows_rounding(op);
  const Value groups = op.optional_input(4);
  const Value y = groups ? product_by_groups(widened(a), b, groups, sizes)
                         : matmul(widened(a), swap_axes(dequantize_blocks(b, 1, sizes.block, round_left), 0, 1));
  return cast(plus_optional(y, widened(op.optional_input(5))), a.element());
}

/// The codebooks of bitsandbytes: its FP4, and NF4, which holds quantiles of the normal distribution.
std::vector<double> bnb_levels(int64_t quant_type) {
  if (quant_type == 1) {
    return {-1.0F,      -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
            0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1.0F};
  }
  if (quant_type != 0) fail("attribute \"quant_type\" must be 0 or 1, but is {}", quant_type);
  std::vector<double> levels;
  for (const float sign : {1.0F, -1.0F}) {
    for (const float twelfths : {0.0F, 0.0625F, 8.0F, 12.0F, 4.0F, 6.0F, 2.0F, 3.0F})
      levels.push_back(sign * twelfths / 12);
  }
  return levels;
}

Value matmul_bnb4(Op& op) {
  const Blocking sizes(op);
  const Dim count = Dim(sizes.columns) * sizes.depth;
  const Value stored = flattened(op.input(1));
  if (stored.element() != ElementType::u8) fail("packed values must be uint8, not {}", long_name(stored.element()));
  // The first value of a byte is its high half.
  const Value half = scalar_like(stored, 4);
  const Value bytes = either(map(ScalarOp::shift_left, {stored, half}), map(ScalarOp::shift_right, {stored, half}));
  const Value codes = regroup(unpacked(bytes, 4, count), {sizes.columns, sizes.depth});
  const Value peaks =
      with_shape(flattened(op.input(2)), {ceil_div(count, sizes.block)}, "there must be a scale for each block");
  require_float(peaks);
  // Blocks run on from one column to the next. These shorter ones do not.
  const int64_t block = std::gcd(sizes.block, sizes.depth);
  const Value repeated = broadcast_to(unsqueeze(peaks, 1), {peaks.dim(0), sizes.block / block});
  const Value scales =
      regroup(slice(flattened(repeated), 0, 0, floor_div(count, block)), {sizes.columns, sizes.depth / block});
  const Value weights =
      op.function().make(Dequantize{1, block, false, bnb_levels(op.required<int64_t>("quant_type"))}, {codes, scales});
  const Value a = op.input(0);
  return cast(matmul(widened(a), op.flag("transB", true) ? swap_axes(weights, 0, 1) : weights), a.element());
}

}  // namespace

void add_weight_only(Table& table) {
  table.add("MatMulNBits", microsoft, matmul_n_bits).except("a g_idx that is not a constant, prepacked weights");
  table.add("MatMulBnb4", microsoft, matmul_bnb4);
}

}  // namespace onnxc::frontend::ops
