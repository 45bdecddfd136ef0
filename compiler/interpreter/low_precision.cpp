#include "compiler/interpreter/low_precision.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "compiler/interpreter/copy.h"
#include "compiler/interpreter/elementwise.h"
#include "compiler/ir/packing.h"
#include "compiler/support/narrow_float.h"

namespace onnxc::interpreter {
namespace {

constexpr int32_t magnitude_bits = std::numeric_limits<int32_t>::max();
constexpr int32_t infinity_bits = 0x7F800000;
constexpr int32_t half_sign = 0x8000;

/// A choice without a branch.
int32_t pick(bool condition, int32_t if_true, int32_t if_false) {
  const int32_t mask = -static_cast<int32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

/// Narrows the bits of a magnitude to a float of 16 bits with `Mantissa` of them after the point.
template <int Mantissa>
int32_t narrowed_magnitude(int32_t bits) {
  constexpr int dropped = 23 - Mantissa;
  constexpr int32_t rebias = (127 - ((1 << (14 - Mantissa)) - 1)) << 23;
  constexpr int32_t infinity = (half_sign - 1) >> Mantissa << Mantissa;
  const int32_t finite = std::min(bits, rebias + ((infinity - 1) << dropped));
  int32_t result = (finite - rebias + (1 << (dropped - 1)) - 1 + ((finite >> dropped) & 1)) >> dropped;
  if constexpr (rebias != 0) {
    // Adding a number whose last place is the smallest subnormal does the rounding.
    constexpr int32_t aligner = rebias + ((dropped + 1) << 23);
    const float aligned = std::bit_cast<float>(finite) + std::bit_cast<float>(aligner);
    result = pick(finite < rebias + (1 << 23), std::bit_cast<int32_t>(aligned) - aligner, result);
  }
  return pick(bits < infinity_bits, result, infinity | pick(bits > infinity_bits, 1 << (Mantissa - 1), 0));
}

template <int Mantissa>
void narrow_all(const std::byte* __restrict from, uint16_t* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = read<int32_t>(from, i);
    to[i] = narrowed_magnitude<Mantissa>(bits & magnitude_bits) | ((bits >> 16) & half_sign);
  }
}

/// Turns the bits of floats into integers of the same order, and back.
int32_t ordered(int32_t bits) { return bits ^ ((bits >> 31) & magnitude_bits); }

/// A tensor as [outer, extent, inner] around one axis.
struct Around {
  Around(const Sizes& shape, int64_t axis)
      : outer(element_count(std::span(shape).first(axis))),
        extent(shape[axis]),
        inner(element_count(std::span(shape).subspan(axis + 1))) {}

  int64_t outer;
  int64_t extent;
  int64_t inner;
};

Tensor as_floats(const View& view, const BufferPool& pool) {
  if (view.type() == ElementType::f32) return to_tensor(view, pool).aligned();
  Tensor result = pool.uninitialized(ElementType::f32, view.shape);
  evaluate_map({ir::ScalarOp::cast, ElementType::f32}, std::array{view}, result);
  return result;
}

/// The scales or the zero points in place `k`, with an entry for each block.
Tensor for_each_block(const auto& op, std::span<const View> operands, size_t k, const BufferPool& pool) {
  Sizes blocks = operands[0].shape;
  blocks[op.axis] = (blocks[op.axis] + op.block - 1) / op.block;
  return k < operands.size() ? as_floats(operands[k].broadcast(blocks), pool) : Tensor::zeros(ElementType::f32, blocks);
}

/// Scales and zero points advance by `Step` with each element.
template <int64_t Step>
void quantize_run(const std::byte* __restrict from, const float* __restrict scales, const float* __restrict zero_points,
                  uint8_t* __restrict to, int64_t count, float low, float high) {
  // The sum has no fraction, and the rounded integer in its low bits.
  constexpr float rounder = 3 << 22;
  for (int64_t i = 0; i < count; ++i) {
    const float zero_point = zero_points[i * Step];
    const float steps = read<float>(from, i) / scales[i * Step];
    const float raised = low - zero_point < steps ? steps : low - zero_point;
    const float clipped = raised < high - zero_point ? raised : high - zero_point;
    to[i] = std::bit_cast<int32_t>(clipped + rounder + zero_point);
  }
}

/// The words for `rows` by `columns` values, which `flip` makes unsigned. `words` are zero to begin with.
template <int64_t Bits>
void pack_values(const uint8_t* from, const Sizes& strides, int64_t rows, int64_t columns, uint32_t flip,
                 uint32_t* __restrict words, int64_t panel) {
  constexpr int64_t fields = 32 / Bits;
  const auto pack_row = [&](int64_t first, auto count, auto row_step, auto column_step) {
    for (int64_t column = 0; column < columns; ++column) {
      uint32_t word = 0;
      for (int64_t k = 0; k < count; ++k)
        word |= (from[(first + k) * row_step + column * column_step] ^ flip) << (k * Bits);
      words[first / fields * panel + column] = word;
    }
  };
  constexpr std::integral_constant<int64_t, fields> whole;
  constexpr std::integral_constant<int64_t, 1> unit;
  for (int64_t row = 0; row + fields <= rows; row += fields) {
    strides[1] == 1 ? pack_row(row, whole, strides[0], unit) : pack_row(row, whole, strides[0], strides[1]);
  }
  if (rows % fields != 0) pack_row(rows / fields * fields, rows % fields, strides[0], strides[1]);
}

}  // namespace

void narrow(const Tensor& x, Tensor& result) {
  (result.type() == ElementType::f16 ? narrow_all<10> : narrow_all<7>)(x.bytes().data(), place_in<uint16_t>(result),
                                                                       x.size());
}

int64_t count_clipped(const View& x, const Tensor& narrowed, const BufferPool& pool) {
  const auto largest = static_cast<uint16_t>(narrow_float_format(narrowed.type()).largest());
  const std::span bits(elements_of<uint16_t>(narrowed), narrowed.size());
  uint16_t found = 0;
  for (const uint16_t element : bits) found |= static_cast<uint16_t>((element & (half_sign - 1)) == largest);
  if (found == 0) return 0;
  const Tensor original = to_tensor(x, pool);
  const double limit = ir::largest_finite(narrowed.type());
  int64_t count = 0;
  for (int64_t i = 0; i < narrowed.size(); ++i) {
    if ((bits[i] & (half_sign - 1)) == largest && std::abs(original.at(i).as_double()) > limit) ++count;
  }
  return count;
}

bool find_extremes(const ir::Reduce& op, const View& x, Tensor& result, const BufferPool& pool) {
  const bool extreme = op.kind == ir::ReduceKind::min || op.kind == ir::ReduceKind::max;
  if (!extreme || x.type() != ElementType::f32 || op.axes.size() != 1 || x.size() == 0) return false;
  const Tensor dense = to_tensor(x, pool);
  const Around sizes(x.shape, op.axes[0]);
  // The minimum is the maximum with the signs changed, and NaN is above everything.
  const int32_t flip = op.kind == ir::ReduceKind::min ? ~magnitude_bits : 0;
  const auto key = [flip, from = dense.bytes().data()](int64_t position) {
    const auto bits = read<int32_t>(from, position);
    return pick((bits & magnitude_bits) > infinity_bits, magnitude_bits, ordered(bits ^ flip));
  };
  const std::span keys(place_in<int32_t>(result), result.size());
  std::ranges::fill(keys, ~magnitude_bits);
  for (int64_t outer = 0; outer < sizes.outer; ++outer) {
    int32_t* __restrict row = &keys[outer * sizes.inner];
    if (sizes.inner == 1) {
      int32_t best = *row;
      for (int64_t k = 0; k < sizes.extent; ++k) best = std::max(best, key(outer * sizes.extent + k));
      *row = best;
      continue;
    }
    for (int64_t k = outer * sizes.extent; k < (outer + 1) * sizes.extent; ++k) {
      for (int64_t i = 0; i < sizes.inner; ++i) row[i] = std::max(row[i], key(k * sizes.inner + i));
    }
  }
  for (int32_t& best : keys) best = ordered(best) ^ flip;
  return true;
}

bool sum_integers(const ir::Reduce& op, const View& x, Tensor& result, const BufferPool& pool) {
  if (op.kind != ir::ReduceKind::sum || x.type() != ElementType::i32 || op.axes.size() != 1) return false;
  const Tensor dense = to_tensor(x, pool);
  const Around sizes(x.shape, op.axes[0]);
  std::fill_n(place_in<uint32_t>(result), result.size(), 0);
  for (int64_t k = 0; k < sizes.outer * sizes.extent; ++k) {
    uint32_t* __restrict sums = place_in<uint32_t>(result) + k / sizes.extent * sizes.inner;
    const std::byte* from = dense.bytes().data();
    for (int64_t i = 0; i < sizes.inner; ++i) sums[i] += read<uint32_t>(from, k * sizes.inner + i);
  }
  return true;
}

Tensor quantize(const ir::Quantize& op, std::span<const View> operands, const BufferPool& pool) {
  const Tensor x = to_tensor(operands[0], pool);
  const Tensor scales = for_each_block(op, operands, 1, pool);
  const Tensor zero_points = for_each_block(op, operands, 2, pool);
  const bool whole_bytes = bit_width(op.element) == 8;
  Tensor bytes = pool.uninitialized(whole_bytes ? op.element : ElementType::u8, x.shape());
  const Around sizes(bytes.shape(), op.axis);
  const auto low = static_cast<float>(Scalar::lowest(op.element).as_double());
  const auto high = static_cast<float>(Scalar::highest(op.element).as_double());
  const auto run = sizes.inner == 1 ? quantize_run<0> : quantize_run<1>;
  const int64_t step = sizes.inner == 1 ? op.block : 1;
  for (int64_t outer = 0; outer < sizes.outer; ++outer) {
    for (int64_t k = 0; k < sizes.extent; k += step) {
      const int64_t first = (outer * sizes.extent + k) * sizes.inner;
      const int64_t block = (outer * scales.shape()[op.axis] + k / op.block) * sizes.inner;
      run(x.bytes().data() + first * int64_t{sizeof(float)}, elements_of<float>(scales) + block,
          elements_of<float>(zero_points) + block, place_in<uint8_t>(bytes) + first,
          std::min(step, sizes.extent - k) * sizes.inner, low, high);
    }
  }
  return whole_bytes ? bytes : from_low_bits(bytes, op.element, pool);
}

Tensor dequantize(const ir::Dequantize& op, std::span<const View> operands, const BufferPool& pool) {
  Tensor result = as_floats(operands[0], pool);
  const Tensor scales = for_each_block(op, operands, 1, pool);
  const Tensor zero_points = for_each_block(op, operands, 2, pool);
  const Around sizes(result.shape(), op.axis);
  float* value = place_in<float>(result);
  if (!op.levels.empty()) {
    for (float& code : std::span(value, result.size())) code = static_cast<float>(op.levels[static_cast<size_t>(code)]);
  }
  for (int64_t outer = 0; outer < sizes.outer; ++outer) {
    for (int64_t first = 0; first < sizes.extent; first += op.block) {
      const int64_t block = (outer * scales.shape()[op.axis] + first / op.block) * sizes.inner;
      const float* scale = elements_of<float>(scales) + block;
      const float* zero_point = elements_of<float>(zero_points) + block;
      for (int64_t k = first; k < std::min(first + op.block, sizes.extent); ++k) {
        for (int64_t i = 0; i < sizes.inner; ++i, ++value) *value = (*value - zero_point[i]) * scale[i];
      }
    }
  }
  return result;
}

void center(std::span<const View> operands, Tensor& result, const BufferPool& pool) {
  const ir::Map widen{ir::ScalarOp::cast, result.type()};
  if (operands.size() == 1) return evaluate_map(widen, operands, result);
  std::vector<View> wide;
  for (const View& operand : operands) {
    Tensor widened = pool.uninitialized(result.type(), operand.shape);
    evaluate_map(widen, std::span(&operand, 1), widened);
    wide.emplace_back(widened);
  }
  evaluate_map({ir::ScalarOp::sub}, wide, result);
}

void pack_blocks(const ir::BlockFormat& format, std::span<const View> operands, Tensor& result,
                 const BufferPool& pool) {
  const View values = one_in_each_byte(operands[0], pool);
  const uint32_t flip = is_signed_integer(operands[0].type()) ? 1 << (format.bits - 1) : 0;
  const ir::RecordLayout layout = layout_of(format);
  std::vector<Tensor> parameters;
  for (const View& operand : operands.subspan(1)) parameters.push_back(to_tensor(operand, pool));
  const int64_t panels = result.shape()[0];
  const int64_t blocks = result.shape()[1];
  const auto pack = format.bits == 8 ? pack_values<8> : format.bits == 4 ? pack_values<4> : pack_values<2>;
  // Records are made in the order in which their values lie.
  const bool by_rows = values.strides[1] == 1;
  for (int64_t number = 0; number < panels * blocks; ++number) {
    const int64_t panel = by_rows ? number % panels : number / blocks;
    const int64_t block = by_rows ? number / panels : number % blocks;
    const int64_t row = block * format.block;
    const int64_t column = panel * format.panel;
    const int64_t columns = std::min(format.panel, values.shape[1] - column);
    uint32_t* record = place_in<uint32_t>(result) + (panel * blocks + block) * layout.words;
    std::fill_n(record, layout.words, 0);
    for (size_t k = 0; k < parameters.size(); ++k) {
      const int64_t width = bit_width(parameters[k].type()) / 8;
      std::memcpy(record + (k == 0 ? 0 : layout.zero_points),
                  parameters[k].bytes().data() + (block * values.shape[1] + column) * width, columns * width);
    }
    pack(elements_of<uint8_t>(values.base) + values.offset + row * values.strides[0] + column * values.strides[1],
         values.strides, std::min(format.block, values.shape[0] - row), columns, flip, record + layout.values,
         format.panel);
  }
}

}  // namespace onnxc::interpreter
