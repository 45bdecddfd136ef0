#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Puts resampling and the sampling of points into the forms that have kernels, where those beat formulas.
bool lower_sampling(ir::Function& function, const TargetFacts& target);

/// Whether `node` is a Resample or a SamplePoints in such a form.
bool has_sampling_kernel(const ir::Node& node);

}  // namespace onnxc::passes
