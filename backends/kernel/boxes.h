#pragma once

#include <array>

#include "backends/kernel/buffer_elements.h"

// What the kernels for ir::SuppressBoxes have in common.

namespace onnxc::kernel {

/// The lower and then the upper corner.
using Box = std::array<Value, 4>;

inline Box box_at(const Elements& boxes, const Value& number) {
  const Elements own = boxes.from(4 * number);
  return {own.get(0), own.get(1), own.get(2), own.get(3)};
}

/// NaN if a corner is.
inline Value area_of(const Box& box) {
  const Value height = greater(0, box[2] - box[0]);
  return height * greater(0, box[3] - box[1]);
}

inline Value intersection_over_union(const Box& a, const Box& b) {
  const Value shared = area_of({greater(a[0], b[0]), greater(a[1], b[1]), lesser(a[2], b[2]), lesser(a[3], b[3])});
  const Value first = area_of(a);
  return shared / (first + area_of(b) - shared);
}

/// Whether the frame's node considers a box of this score.
inline Value is_candidate(Frame& frame, const Value& score) {
  return frame.node().operands().size() < 4 ? equal(score, score) : operand_elements(frame, 3).get(0) < score;
}

}  // namespace onnxc::kernel
