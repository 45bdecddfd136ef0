#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Moves into a scatter the formulas of its positions and its updates, and into a Fourier transform that of its signal,
/// such as the windowed frames of an STFT. Runs after fuse().
bool absorb_formulas(ir::Function& function);

}  // namespace onnxc::passes
