#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Where a Concat joins many columns that each went through the same element-wise steps, as pipelines for tables write
/// them, does those steps once on all the columns.
bool merge_columns(ir::Function& function);

}  // namespace onnxc::passes
