#pragma once

#include "backends/cpu/passes/band_pieces.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Weighs running nodes band by band against running each whole. An open size counts as 1 if it is the first of an
/// input, where bands gain least, and otherwise as the side of a small image.
class BandCosts {
 public:
  BandCosts(const ir::Module& module, const TargetFacts& target);

  [[nodiscard]] double count(const Shape& shape) const;
  [[nodiscard]] double bytes(ElementType element, const Shape& shape) const {
    return count(shape) * bit_width(element) / 8;
  }
  /// Whether a share of the value is too large to stay in the cache of a core.
  [[nodiscard]] bool is_large(ir::Value value, double share = 1) const {
    return cycles_per_byte(share * bytes(value.element(), value.shape())) > 0;
  }
  /// The cycles that `bands` bands save. All pieces but the first stay in scratch space.
  [[nodiscard]] double gain(std::span<const Piece> pieces, double bands) const;

 private:
  [[nodiscard]] std::optional<Dim> assumed(const Atom& atom) const;
  /// For a round trip through the nearest memory that holds so many bytes.
  [[nodiscard]] double cycles_per_byte(double bytes) const;
  /// Of `node`, or of a piece of it with this operation and shape.
  [[nodiscard]] double cycles(const ir::Node& node, const ir::Operation& operation, const Shape& shape) const;

  const TargetFacts& target_;
  std::vector<Dim> batch_sizes_;
};

}  // namespace onnxc::passes
