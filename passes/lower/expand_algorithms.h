#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Spells out TopK, ArgReduce, TruePositions and Fourier with sorts, scans, scatters and sums, for a target that has no
/// kernels for them.
bool expand_algorithms(ir::Function& function);

/// Moves `axis` to the end for `work`, and back in its result.
ir::Value along_last_axis(ir::Value x, int64_t axis, const std::function<ir::Value(ir::Value)>& work);

/// These take the operand of such a node.
ir::Value arg_reduce_by_reductions(const ir::ArgReduce& op, ir::Value x);
/// By the definition, in a time that is quadratic in the length: as a matrix product in the precision of the signal, or
/// else as a formula that sums in f64 and stores no matrix.
ir::Value fourier_by_sums(const ir::Fourier& op, ir::Value signal, bool as_matrix);

}  // namespace onnxc::passes
