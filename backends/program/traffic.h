#pragma once

#include <vector>

#include "compiler/ir/function.h"

namespace onnxc::backends {

/// For a profile: the bytes that a lowered node touches in each operand and then in each result. A gather reads only
/// some rows of its table, and attention only the part of a cache that is in use.
std::vector<Dim> bytes_touched(const ir::Node& node);

}  // namespace onnxc::backends
