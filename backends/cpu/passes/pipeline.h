#pragma once

#include "passes/pipeline/pass.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::backends::cpu {

/// What follows the portable passes and those for precision.
passes::Pipeline cpu_lowering(const passes::TargetFacts& facts);

}  // namespace onnxc::backends::cpu
