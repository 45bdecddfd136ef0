#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Moves a broadcast that all calls make of an argument into the function. Exporters expand a mask once for all layers;
/// passed as it is, it would have to be stored, and no layer would know that its rows are alike.
bool sink_broadcasts(ir::Module& module);

}  // namespace onnxc::passes
