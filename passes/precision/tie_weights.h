#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Exporters store a tied embedding twice: as a table, and transposed for the last product. Where the two are equal,
/// this makes the second a Transpose of the first.
bool tie_weights(ir::Function& function);

}  // namespace onnxc::passes
