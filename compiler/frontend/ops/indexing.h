#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// As ONNX's GatherElements.
Value gather_elements(Value data, Value indices, int64_t axis);
/// As ir::Scatter, with positions that broadcast to the updates.
Value scatter(Value data, Value positions, Value updates, std::optional<ReduceKind> combine = {});

/// As ONNX's ReverseSequence.
Value reverse_prefixes(Value x, Value lengths, int64_t batch_axis, int64_t time_axis);
/// ScatterND, which leaves out the updates that have `dropped_index` among their indices.
Value scatter_nd(Op& op, std::optional<int64_t> dropped_index);

}  // namespace onnxc::frontend::ops
