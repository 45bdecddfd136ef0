#pragma once

#include <span>
#include <string_view>

#include "backends/kernel/builder.h"
#include "compiler/support/element_type.h"

namespace onnxc::backends::cpu {

/// A way to multiply that a CPU may have. It works on vectors of 32-bit words, each a float or several integers:
///
///     sums[lane] += left[lane][0] * right[lane][0] + left[lane][1] * right[lane][1] + ...
///
/// Packing follows from `left`: as many rows of a column share a word as it has such elements. The loops around the
/// step are in backends/cpu/kernels, and serve all rows of the table.
struct Microkernel {
  /// A width of the register tile, and the time for each of its columns relative to the fastest width.
  struct Width {
    int64_t vectors = 0;
    double cost = 1;
  };
  /// Gives the new sums. The operands are vectors of words, as long as `sums` is in bytes.
  using Generator = kernel::Value (*)(const Microkernel&, const kernel::Value& sums, const kernel::Value& left,
                                      const kernel::Value& right);

  /// An extension, or the architecture of a triple. Empty for any CPU.
  std::string_view needs;
  /// The words in a vector; 0 for any number.
  int64_t lanes = 0;
  ElementType left = ElementType::f32;
  ElementType right = ElementType::f32;
  /// If i16, a word has two, each for a pair of bytes. They hold only a few products of small numbers.
  ElementType sum = ElementType::f32;
  /// Those of the tile, the fastest first. Empty if this serves only `block_bits`.
  std::span<const Width> widths;
  /// The registers that a step needs for products, beside its operands and sums.
  int64_t spare_registers = 0;
  /// The widest block-quantized weights that it takes on the left, against activations that are rounded to `right`.
  int64_t block_bits = 0;
  /// In a cycle.
  double products_per_lane = 0;
  Generator generate = nullptr;
  /// LLVM's name for the instruction, if the generator asks for one.
  std::string_view intrinsic;
  /// Whether the instruction multiplies matrices instead, and so serves only tiles: see kernels/square_tile.h.
  bool multiplies_squares = false;
  /// The steps in one trip of a tile's loop. It divides Microkernels::unroll.
  int64_t steps_at_once = 4;

  [[nodiscard]] kernel::Base sum_base() const;
  /// The columns of a tile in a vector of so many words. A float64 takes two.
  [[nodiscard]] int64_t columns_in(int64_t words) const { return sum == ElementType::f64 ? words / 2 : words; }
  /// One step. A scalar operand is spread over the lanes.
  [[nodiscard]] kernel::Value multiply(const kernel::Value& sums, const kernel::Value& left_words,
                                       const kernel::Value& right_words) const;
};

/// Where several rows fit a CPU and a pair of operands, the first is taken.
std::span<const Microkernel> microkernel_table();

/// A generator for any row of integers on any CPU, from shifts and plain products.
kernel::Value multiply_by_fields(const Microkernel& microkernel, const kernel::Value& sums, const kernel::Value& left,
                                 const kernel::Value& right);

}  // namespace onnxc::backends::cpu
