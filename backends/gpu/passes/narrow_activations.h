#pragma once

#include "backends/gpu/kernels/kernels.h"
#include "compiler/ir/module.h"

namespace onnxc::backends::gpu {

/// Lowers attention on f16 or bf16 to a kernel that multiplies and stores that type. Runs before lower_attention().
bool narrow_attention(ir::Function& function, const KernelOptions& options);

/// Stores tensors between kernels in 16 bits, so that tensor cores get them without a conversion and half the bytes
/// move. That is done for the factors of products that would round them anyway, and under --precision also for the
/// results of such products. A result to which a wider tensor is added, as a residual stream is, stays wide, and so do
/// masks, positions and whatever else no product reads or writes. Formulas still compute in float32.
bool narrow_activations(ir::Module& module, const KernelOptions& options);

}  // namespace onnxc::backends::gpu
