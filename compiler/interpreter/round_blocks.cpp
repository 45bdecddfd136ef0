#include "compiler/interpreter/round_blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "compiler/interpreter/copy.h"
#include "compiler/ir/rounded_blocks.h"

namespace onnxc::interpreter {
namespace {

using namespace ir::rounding;

float unit_of(float largest, float squares) {
  // Of unordered operands, std::min and std::max give the first.
  const float for_norm =
      std::min(std::sqrt(squares + squares_padding) * unit_per_norm, largest * most_unit_per_largest);
  return std::max(for_norm, largest * unit_per_largest);
}

void measure_row(const float* __restrict row, float* __restrict largest, float* __restrict squares, int64_t panel) {
  for (int64_t column = 0; column < panel; ++column) {
    const float size = std::abs(row[column]);
    largest[column] = size > largest[column] ? size : largest[column];
    squares[column] += size * size;
  }
}

void round_pair(const float* __restrict low, const float* __restrict high, const float* __restrict inverses,
                uint32_t* __restrict words, int64_t panel) {
  for (int64_t column = 0; column < panel; ++column) {
    const auto field = [&](const float* row) {
      return std::bit_cast<uint32_t>(row[column] * inverses[column] + rounder);
    };
    words[column] = (field(low) & 0xFFFFU) | field(high) << bits;
  }
}

}  // namespace

void round_blocks(const ir::BlockFormat& format, const Tensor& panels, Tensor& result) {
  const int64_t panel = format.panel;
  const int64_t depth = panels.shape().end()[-2];
  const Tensor aligned = panels.aligned();
  const std::vector<float> zeros(panel);
  std::vector<float> largest(panel);
  std::vector<float> squares(panel);
  std::vector<float> inverses(panel);
  uint32_t* words = place_in<uint32_t>(result);
  for (int64_t start = 0; start < aligned.size(); start += depth * panel) {
    const auto row = [&](int64_t k) {
      return k < depth ? elements_of<float>(aligned) + start + k * panel : zeros.data();
    };
    for (int64_t first = 0; first < depth; first += format.block) {
      std::ranges::fill(largest, least_largest);
      std::ranges::fill(squares, 0.0F);
      for (int64_t k = first; k < first + format.block; ++k) measure_row(row(k), largest.data(), squares.data(), panel);
      for (int64_t column = 0; column < panel; ++column) {
        const float unit = unit_of(largest[column], squares[column]);
        *words++ = std::bit_cast<uint32_t>(unit);
        inverses[column] = 1 / unit;
      }
      for (int64_t k = first; k < first + format.block; k += 2, words += panel)
        round_pair(row(k), row(k + 1), inverses.data(), words, panel);
    }
  }
}

}  // namespace onnxc::interpreter
