#pragma once

#include "backends/gpu/kernels/thread_block.h"

// Each generator writes the kernel for the block's node, whose result is not always empty, and sets its grid.

namespace onnxc::backends::gpu {

/// The columns in a panel of packed weights. Every tile is a whole number of panels wide.
inline constexpr int64_t panel_width = 16;

void generate_compute(ThreadBlock& block);
/// For PackedMatMul and PackedConv.
void generate_contraction(ThreadBlock& block);
void generate_attention(ThreadBlock& block);

void generate_scatter(ThreadBlock& block);
void generate_scan(ThreadBlock& block);
void generate_sort(ThreadBlock& block);
void generate_suppression(ThreadBlock& block);

}  // namespace onnxc::backends::gpu
