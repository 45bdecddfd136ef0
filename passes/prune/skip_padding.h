#pragma once

#include <string_view>

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// The summary of a compile tells of this pass's remark.
inline constexpr std::string_view skip_padding_name = "skip-padding";

/// Where no output depends on the tokens that a mask hides, runs the row-wise work on the others packed together, and
/// attention on each sequence's own length. token_plan.h has the proof, and kept_tokens.cpp what is left to the run.
bool skip_padding(ir::Module& module);

}  // namespace onnxc::passes
