#pragma once

#include "backends/cpu/passes/band_pieces.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Weighs running nodes band by band against running each whole, at the typical sizes.
class BandCosts {
 public:
  explicit BandCosts(const TargetFacts& target) : target_(target) {}

  [[nodiscard]] static double count(const Shape& shape);
  [[nodiscard]] static double bytes(ElementType element, const Shape& shape) {
    return count(shape) * bit_width(element) / 8;
  }
  /// Whether a share of the value is too large to stay in the cache of a core.
  [[nodiscard]] bool is_large(ir::Value value, double share = 1) const {
    return cycles_per_byte(share * bytes(value.element(), value.shape())) > 0;
  }
  /// The cycles that `bands` bands save. All pieces but the first stay in scratch space.
  [[nodiscard]] double gain(std::span<const Piece> pieces, double bands) const;

 private:
  /// For a round trip through the nearest memory that holds so many bytes.
  [[nodiscard]] double cycles_per_byte(double bytes) const;
  /// Of `node`, or of a piece of it with this operation and shape.
  [[nodiscard]] double cycles(const ir::Node& node, const ir::Operation& operation, const Shape& shape) const;

  const TargetFacts& target_;
};

}  // namespace onnxc::passes
