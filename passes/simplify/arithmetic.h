#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// A simpler form of the result of a Map, or an empty Value.
ir::Value simplify_map(ir::Value value);

}  // namespace onnxc::passes
