#pragma once

#include <string>
#include <vector>

#include "compiler/ir/module.h"

namespace onnxc::backends {

/// An input or an output, and the parameters or results of the entry function that stand for it.
struct NamedPort : ir::Bundle {
  std::string name;
};
using Ports = std::vector<NamedPort>;

/// Each plain tensor as a port of its own.
Ports input_parts(const ir::Module& module);
Ports output_parts(const ir::Module& module);
/// What a caller sees: the parts, with those of each bundle as one.
Ports bundled(const Ports& parts, const std::vector<ir::Bundle>& bundles);

/// "float32 [batch, 3]", "an optional sequence of int64".
std::string describe_type(const ir::Type& type);

}  // namespace onnxc::backends
