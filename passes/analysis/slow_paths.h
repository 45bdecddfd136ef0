#pragma once

#include <string>
#include <vector>

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// Up to so many weights, 64 KiB of floats, are expanded at compile time, and cost little even if they are not.
inline constexpr int64_t few_weights = 1 << 14;

/// A warning for each kind of slow work that is left in a module after its last pass: products and convolutions that
/// run as plain loops, attention that stores its scores, and weights that are expanded or packed in every run. It goes
/// by the kernels alone, so it does not depend on a rule knowing that it missed.
std::vector<std::string> slow_path_warnings(const ir::Module& module);

}  // namespace onnxc::passes
