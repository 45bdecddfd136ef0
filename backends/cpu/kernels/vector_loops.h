#pragma once

#include "backends/kernel/frame.h"

// Loops for the generators that work on buffers directly, without formulas.

namespace onnxc::backends::cpu {

/// The lanes of the widest mask that bits_of() takes.
inline constexpr int64_t word_lanes = 64;

/// Calls `body(first, lanes)` on the whole vectors in [begin, end), and then on the rest one by one. `body` is emitted
/// for both.
void for_each_stretch(kernel::Builder& builder, const kernel::Value& begin, const kernel::Value& end, int64_t lanes,
                      const std::function<void(const kernel::Value&, int64_t)>& body);

/// An i64 with a bit for each lane of a mask of 1, 8, 16, 32 or 64 lanes.
kernel::Value bits_of(const kernel::Value& mask);
/// Calls `body` with the number of each lane in which such a mask holds, in order.
void for_each_set_lane(const kernel::Value& mask, const std::function<void(const kernel::Value&)>& body);

/// The lanes in the opposite order.
kernel::Value mirrored(const kernel::Value& vector);

/// An index, which may be a number, as an i32.
kernel::Value narrow_index(kernel::Builder& builder, const kernel::Value& index);
/// Fails the run unless the indices below `extent` fit an i32.
void require_narrow_indices(kernel::Frame& frame, const Dim& extent);

}  // namespace onnxc::backends::cpu
