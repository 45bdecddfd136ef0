#pragma once

#include "compiler/frontend/model.h"

namespace onnxc::provider {

/// The host's optimizer turns a MatMul of a batch and its Add into Reshape, Gemm and Reshape. That hides which products
/// share an input and can be merged, such as those of query, key and value. This turns them back, where the graph's
/// `value_infos` show the shape of the batch.
void restore_matmuls(frontend::Graph& graph);

}  // namespace onnxc::provider
