#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// A simpler form of a view, Concat or Gather, or an empty Value.
ir::Value simplify_view(ir::Value value);

}  // namespace onnxc::passes
