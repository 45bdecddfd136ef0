#pragma once

#include "backends/gpu/kernels/kernels.h"

// Passes that put the operands of products and attention into the forms that the GPU's kernels read fastest.

namespace onnxc::backends::gpu {

/// Where the slices of one product each get a bias, as merged Q, K and V projections do, adds all the biases before
/// slicing. They then go into the epilogue, and attention copies its keys and values as they are.
bool join_biases(ir::Function& function);

/// Pads the channels of a packed convolution, such as those of an image, to whole chunks of 16 bytes for cp.async.
bool pad_channels(ir::Function& function, const KernelOptions& options);

/// Moves a norm or a cast into the products that alone read it, if they may have few rows. A GEMV then computes it
/// while its weights are on their way. With many rows it is still a kernel of its own.
bool absorb_prologues(ir::Function& function);

}  // namespace onnxc::backends::gpu
