#pragma once

#include "backends/gpu/kernels/contraction_operands.h"

// The kernels among which contraction_methods() chooses.

namespace onnxc::backends::gpu {

/// What one block computes. In a paired product, half of the columns are each matrix's.
struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
};

/// The blocks that cover the result.
Shape grid_of(const kernel::ContractionForm& form, Tile tile);

/// A GEMV for each row, which evaluates any prologue itself.
void generate_vector_product(ThreadBlock& block, ContractionOperands operands);
/// A pipelined GEMM. It finds the result of a prologue at staged_prologue().
void generate_tiled_product(ThreadBlock& block, ContractionOperands operands, Tile tile);
/// Must be the first scratch memory that the block asks for.
Value staged_prologue(ThreadBlock& block, const ir::Compute& prologue);

}  // namespace onnxc::backends::gpu
