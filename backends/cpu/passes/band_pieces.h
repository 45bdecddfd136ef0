#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// The loop indices from this number up to those of reductions say which band is meant.
inline constexpr int64_t first_band_index = 24;

/// A part of a tensor. Only its starts depend on the band.
struct Box {
  std::vector<Dim> starts;
  Shape shape;
};

/// A node that is cut down to a box of its result. Its formulas still read whole operands.
struct Piece {
  const ir::Node* node = nullptr;
  Box box;
  ir::Operation operation;
};

/// Whether cut() takes the node.
bool can_be_cut(const ir::Node& node);

/// Widens the box along the axes that must stay whole: the last, and those that choose among right operands.
Piece cut(const ir::Node& node, Box box);

/// A box of `source` that lies within it, and holds all that `readers` load from it.
Box needed_box(ir::Value source, std::span<const Piece> readers);

/// The operation of `reader`, with its loads from the nodes of `pieces` moved into their boxes. Nothing if a
/// contraction could then no longer find its runs.
std::optional<ir::Operation> reading_boxes(const Piece& reader, std::span<const Piece> pieces);

}  // namespace onnxc::passes
