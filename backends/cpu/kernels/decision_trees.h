#pragma once

#include "backends/cpu/target/cpu_target.h"
#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

void generate_decision_trees(kernel::Frame& frame, const CpuTarget& target);

}  // namespace onnxc::backends::cpu
