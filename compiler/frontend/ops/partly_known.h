#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/function.h"

namespace onnxc::frontend::ops {

/// Those elements of an integer tensor of fixed size that are known at compile time, though others depend on data.
/// PyTorch sends pads through a reshape, a flip and a transpose, and one unknown amount must not hide the zeros.
std::vector<std::optional<Dim>> partly_known(ir::Value list);

}  // namespace onnxc::frontend::ops
