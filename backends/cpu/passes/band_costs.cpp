#include "backends/cpu/passes/band_costs.h"

#include <algorithm>

#include "compiler/ir/classify.h"
#include "compiler/ir/rounded_blocks.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::passes {
namespace {

using namespace ir;

// Measured on Zen 3: the share of the last cache that a tensor can count on, how much more a round trip beyond it
// costs, and the cycles for starting a kernel on a band.
constexpr double last_cache_bytes = 8 << 20;
constexpr double memory_factor = 4;
constexpr double call_cycles = 300;

}  // namespace

double BandCosts::count(const Shape& shape) {
  double count = 1;
  for (const Dim& extent : shape) count *= typical(extent);
  return count;
}

double BandCosts::cycles_per_byte(double bytes) const {
  if (bytes <= static_cast<double>(target_.cache_bytes)) return 0;
  return target_.cycles_per_byte * (bytes <= last_cache_bytes ? 1 : memory_factor);
}

double BandCosts::cycles(const Node& node, const Operation& operation, const Shape& shape) const {
  Shape extents;
  for (const Dim& extent : shape) extents.push_back(substitute(extent, at_typical_size));
  const auto lanes = static_cast<double>(target_.lanes);
  const double formula = formula_cost(substitute(formulas_of(operation).front(), at_typical_size), extents) / lanes;
  if (!is_contraction(operation)) return formula;
  const auto* matmul = std::get_if<PackedMatMul>(&operation);
  const Shape& packed = node.operand(1).shape();
  const std::optional<BlockFormat> format = format_of(node);
  // In words, of which each takes one step.
  const double depth =
      format ? count({matmul != nullptr ? packed.end()[-2] : packed[2], format->block}) / (is_rounded(*format) ? 2 : 1)
             : count({packed.end()[-2]});
  const auto matrices = static_cast<double>(fixed_operands(operation) - 1);
  const double batches = matmul == nullptr ? 1 : count({packed.begin(), packed.end() - 3});
  // Fetching a matrix costs about as much as one more row.
  return formula + matrices * (count(shape) + batches * count({shape.back()})) * depth / (2 * lanes);
}

double BandCosts::gain(std::span<const Piece> pieces, double bands) const {
  double gain = 0;
  double weight_bytes = 0;
  std::vector<double> box_bytes;
  for (const auto& [node, box, operation] : pieces) {
    gain += cycles(*node, node->operation(), node->result().shape()) -
            bands * (cycles(*node, operation, box.shape) + call_cycles);
    for (size_t k = 1; k < fixed_operands(operation); ++k)
      weight_bytes += bytes(node->operand(k).element(), node->operand(k).shape());
    box_bytes.push_back(bytes(node->result().element(), box.shape));
  }
  // About two boxes are in use at a time.
  std::ranges::sort(box_bytes, std::greater());
  const double in_use = weight_bytes + box_bytes[0] + box_bytes[1];
  // A cache that is a little too small still holds most of that.
  const double missed = std::clamp(in_use / static_cast<double>(target_.cache_bytes) - 1, 0.0, 1.0);
  const double in_band = missed * cycles_per_byte(in_use);
  gain -= (bands - 1) * weight_bytes * in_band / 2;
  for (const auto& [node, box, operation] : pieces.subspan(1)) {
    const double whole = bytes(node->result().element(), node->result().shape());
    gain += whole * cycles_per_byte(whole) - bands * bytes(node->result().element(), box.shape) * in_band;
  }
  return gain;
}

}  // namespace onnxc::passes
