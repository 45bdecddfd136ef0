#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// Turns a MatMul into a DirectMatMul if packing its right operand beforehand would gain nothing: if that arrives at
/// run time, has very few columns, or is float64. A long sum with few results is cut into pieces, and an outer
/// product is element-wise. A transpose of the result that keeps the last axis moves to the
/// operands, which are read where they lie.
bool use_direct_products(ir::Function& function, const TargetFacts& target);

}  // namespace onnxc::passes
