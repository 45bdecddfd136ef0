#pragma once

#include "backends/cpu/target/cpu_target.h"
#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Lowers matrix products and convolutions with fixed weights to contractions that round both operands, to blocks of
/// 16-bit integers or to bfloat16. It does so where the target's precision allows it, and where that is faster than
/// float32 with or without Winograd's method. An embedding that is tied to such weights is read from them.
/// Products of float16 take the integers unasked, where those replace a coarser rounding.
bool round_products(ir::Module& module, backends::cpu::CpuTarget target);

}  // namespace onnxc::passes
