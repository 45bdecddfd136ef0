#include "compiler/interpreter/low_precision.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "compiler/interpreter/copy.h"
#include "compiler/interpreter/elementwise.h"
#include "compiler/ir/fit_scales.h"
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

/// The same for values of 5 or 6 bits. Their two planes are cut from words of four rows.
void pack_planes(const uint8_t* from, const Sizes& strides, int64_t rows, int64_t columns, uint32_t flip,
                 const ir::BlockFormat& format, uint32_t* record) {
  constexpr uint32_t each_byte = 0x01010101;
  const ir::RecordLayout layout = layout_of(format);
  std::array<uint32_t, 64> quads{};
  const auto add_plane = [&](uint32_t* words, int64_t count, int64_t quad, int64_t width, int64_t lowest_bit) {
    const int64_t in_word = 8 / width;
    const uint32_t mask = ((1U << width) - 1) * each_byte;
    words += quad / in_word * format.panel;
    for (int64_t k = 0; k < count; ++k) words[k] |= ((quads[k] >> lowest_bit) & mask) << (quad % in_word * width);
  };
  for (int64_t first = 0; first < columns; first += std::ssize(quads)) {
    const int64_t count = std::min(columns - first, std::ssize(quads));
    for (int64_t quad = 0; 4 * quad < rows; ++quad) {
      std::fill_n(quads.begin(), count, 0);
      for (int64_t row = 4 * quad; row < std::min(4 * quad + 4, rows); ++row) {
        const uint8_t* values = from + row * strides[0] + first * strides[1];
        for (int64_t k = 0; k < count; ++k) quads[k] |= (values[k * strides[1]] ^ flip) << (row % 4 * 8);
      }
      add_plane(record + layout.values + first, count, quad, ir::low_plane_bits, 0);
      add_plane(record + layout.high_plane + first, count, quad, format.bits - ir::low_plane_bits, ir::low_plane_bits);
    }
  }
}

/// Runs the search of fit_scales.h on several blocks side by side, one in each lane of the vectors.
class ScaleSearch {
 public:
  static constexpr int64_t lanes = 16;
  template <class T>
  using Lanes = std::array<T, lanes>;

  explicit ScaleSearch(const ir::FitScales& op)
      : factors_(ir::scale_search::factors(op.bits)), half_(static_cast<float>(1 << (op.bits - 1))), rows_(op.block) {}

  /// Takes a block of `count` elements that lie `stride` apart.
  void load(int64_t lane, const std::byte* from, int64_t count, int64_t stride) {
    for (int64_t k = 0; k < count; ++k) rows_[k][lane] = read<float>(from, k * stride);
    for (int64_t k = count; k < std::ssize(rows_); ++k) rows_[k][lane] = 0;
  }

  [[nodiscard]] Lanes<float> best_scales() const {
    const auto [extremes, opposites] = find_ends();
    Lanes<float> best = scales_for(extremes, factors_.front());
    if (factors_.size() == 1) return best;
    Lanes<float> least = errors_with(best, extremes);
    for (const float factor : std::span(factors_).subspan(1)) {
      const Lanes<float> scales = scales_for(extremes, factor);
      const Lanes<float> errors = errors_with(scales, extremes);
      for (int64_t i = 0; i < lanes; ++i) {
        const float clipped = opposites[i] - std::abs(scales[i]) * (half_ - 1);
        const float error = clipped <= std::abs(extremes[i]) / half_ ? errors[i] : least[i];
        best[i] = error < least[i] ? scales[i] : best[i];
        least[i] = error < least[i] ? error : least[i];
      }
    }
    return best;
  }

 private:
  /// Minus the weight of the largest magnitude, and the largest magnitude of the other sign. As integers, the bits of a
  /// NaN are the largest, so it becomes the first.
  [[nodiscard]] std::array<Lanes<float>, 2> find_ends() const {
    Lanes<int32_t> above{};
    Lanes<int32_t> below{};
    for (const Lanes<float>& row : rows_) {
      for (int64_t i = 0; i < lanes; ++i) {
        const auto bits = std::bit_cast<int32_t>(row[i]);
        above[i] = pick(bits > above[i], bits, above[i]);
        below[i] = pick((bits ^ ~magnitude_bits) > below[i], bits ^ ~magnitude_bits, below[i]);
      }
    }
    std::array<Lanes<float>, 2> ends{};
    for (int64_t i = 0; i < lanes; ++i) {
      ends[0][i] = std::bit_cast<float>(pick(below[i] < above[i], above[i] | ~magnitude_bits, below[i]));
      ends[1][i] = std::bit_cast<float>(std::min(below[i], above[i]));
    }
    return ends;
  }

  static Lanes<float> scales_for(const Lanes<float>& extremes, float factor) {
    constexpr auto smallest = std::bit_cast<int32_t>(std::numeric_limits<float>::min());
    Lanes<int32_t> scales{};
    for (int64_t i = 0; i < lanes; ++i) {
      const auto bits = std::bit_cast<int32_t>(extremes[i] * factor);
      scales[i] = (narrowed_magnitude<7>(std::max(bits & magnitude_bits, smallest)) << 16) | (bits & ~magnitude_bits);
    }
    return std::bit_cast<Lanes<float>>(scales);
  }

  [[nodiscard]] Lanes<float> errors_with(const Lanes<float>& scales, const Lanes<float>& extremes) const {
    using ir::scale_search::error_rounder;
    using ir::scale_search::rounder;
    const float low = -half_;
    const float high = half_ - 1;
    Lanes<float> inverses{};
    for (int64_t i = 0; i < lanes; ++i) inverses[i] = 1 / scales[i];
    Lanes<uint32_t> sums{};
    for (const Lanes<float>& row : rows_) {
      for (int64_t i = 0; i < lanes; ++i) {
        const float steps = row[i] * inverses[i];
        const float raised = low < steps ? steps : low;
        const float miss = steps - (((raised < high ? raised : high) + rounder) - rounder);
        sums[i] += std::bit_cast<uint32_t>(miss * miss + error_rounder);
      }
    }
    const uint32_t excess = static_cast<uint32_t>(rows_.size()) * std::bit_cast<uint32_t>(error_rounder);
    Lanes<float> errors{};
    for (int64_t i = 0; i < lanes; ++i) {
      const float step = scales[i] / extremes[i];
      errors[i] = static_cast<float>(static_cast<int32_t>(sums[i] - excess)) * (step * step);
    }
    return errors;
  }

  std::vector<float> factors_;
  float half_;
  std::vector<Lanes<float>> rows_;
};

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
  const auto low = static_cast<float>(lowest_value(op));
  const auto high = static_cast<float>(highest_value(op));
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

void fit_scales(const ir::FitScales& op, const Tensor& x, Tensor& result) {
  const Around sizes(x.shape(), op.axis);
  const int64_t blocks = result.shape()[op.axis];
  ScaleSearch search(op);
  for (int64_t first = 0; first < result.size(); first += ScaleSearch::lanes) {
    const int64_t count = std::min(ScaleSearch::lanes, result.size() - first);
    for (int64_t lane = 0; lane < count; ++lane) {
      const int64_t block = (first + lane) / sizes.inner;
      const int64_t row = block % blocks * op.block;
      const int64_t start = (block / blocks * sizes.extent + row) * sizes.inner + (first + lane) % sizes.inner;
      search.load(lane, x.bytes().data() + start * int64_t{sizeof(float)}, std::min(op.block, sizes.extent - row),
                  sizes.inner);
    }
    const auto scales = search.best_scales();
    for (int64_t lane = 0; lane < count; ++lane)
      place_in<uint16_t>(result)[first + lane] = std::bit_cast<uint32_t>(scales[lane]) >> 16;
  }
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
    const uint8_t* from =
        elements_of<uint8_t>(values.base) + values.offset + row * values.strides[0] + column * values.strides[1];
    const int64_t rows = std::min(format.block, values.shape[0] - row);
    ir::is_split(format.bits) ? pack_planes(from, values.strides, rows, columns, flip, format, record)
                              : pack(from, values.strides, rows, columns, flip, record + layout.values, format.panel);
  }
}

}  // namespace onnxc::interpreter
