#pragma once

#include "backends/cpu/target/cpu_target.h"
#include "passes/pipeline/pass.h"

namespace onnxc::backends::cpu {

/// What follows the portable passes and those for precision.
passes::Pipeline cpu_lowering(const CpuTarget& target);

}  // namespace onnxc::backends::cpu
