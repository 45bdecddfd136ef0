#pragma once

#include "passes/prune/token_plan.h"

namespace onnxc::passes {

/// Adds to the entry function what works out, in each run, the tokens that the outputs depend on. They are boolean
/// [sequences, length], and include the very first.
ir::Value kept_tokens(const TokenPlan& entry, const MaskedAttention& attention);

}  // namespace onnxc::passes
