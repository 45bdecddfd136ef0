#pragma once

#include "compiler/interpreter/buffer_pool.h"
#include "compiler/interpreter/view.h"
#include "compiler/ir/ops.h"

// Narrowing and quantizing. Whole models go through these at compile time, so their loops are written to vectorize.

namespace onnxc::interpreter {

/// From f32.
void narrow(const Tensor& x, Tensor& result);
/// How many finite elements of `x` are beyond the range of `narrowed`, which Narrow made of it.
int64_t count_clipped(const View& x, const Tensor& narrowed, const BufferPool& pool);

/// Evaluates `op` if it is the minimum or the maximum of f32 elements along one axis, and returns whether it is.
bool find_extremes(const ir::Reduce& op, const View& x, Tensor& result, const BufferPool& pool);
/// Likewise for a sum of i32 elements.
bool sum_integers(const ir::Reduce& op, const View& x, Tensor& result, const BufferPool& pool);
void fit_scales(const ir::FitScales& op, const Tensor& x, Tensor& result);
/// These two take no scalars.
Tensor quantize(const ir::Quantize& op, std::span<const View> operands, const BufferPool& pool);
Tensor dequantize(const ir::Dequantize& op, std::span<const View> operands, const BufferPool& pool);
void center(std::span<const View> operands, Tensor& result, const BufferPool& pool);
void pack_blocks(const ir::BlockFormat& format, std::span<const View> operands, Tensor& result, const BufferPool& pool);

}  // namespace onnxc::interpreter
