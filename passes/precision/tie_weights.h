#pragma once

#include <unordered_set>

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// Exporters store a tied embedding twice: as a table, and transposed for the last product. Where the two are equal,
/// this makes the second a Transpose of the first.
bool tie_weights(ir::Function& function);

/// The matrices whose transposes are the right operands of products, as a tied table is.
std::unordered_set<ir::Value, ir::ValueHash> transposed_weights(const ir::Function& function);

}  // namespace onnxc::passes
