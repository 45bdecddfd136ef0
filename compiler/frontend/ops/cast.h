#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// A cast to a narrow float type that gives the largest finite value for what is out of range.
Value saturating_cast(Value x, ElementType type);

}  // namespace onnxc::frontend::ops
