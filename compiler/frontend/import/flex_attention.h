#pragma once

#include "compiler/frontend/import/importer.h"

namespace onnxc::frontend {

/// Attention whose scores and probabilities go through graphs of the node's own, which are translated in place.
ir::Value import_flex_attention(Importer& importer, Scope& scope, ops::Op& op);

}  // namespace onnxc::frontend
