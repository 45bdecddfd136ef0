#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/program/variant.h"

namespace onnxc::backends {

/// An input or an output, and the parameters or results of the entry function that stand for it.
struct NamedPort : ir::Bundle {
  std::string name;
  /// Set if it is a single map, whose type is that of the keys.
  std::optional<ElementType> map_values;
};
using Ports = std::vector<NamedPort>;

/// Each plain tensor as a port of its own, in the order of runtime::Program.
Ports program_inputs(const Variant& variant);
Ports program_outputs(const Variant& variant);
/// Those of them that the caller feeds and gets.
Ports fed_parts(const Variant& variant);
Ports given_parts(const Variant& variant);
/// What a caller sees: those parts, with the parts of each bundle as one.
Ports caller_inputs(const Variant& variant);
Ports caller_outputs(const Variant& variant);
Ports state_ports(const Variant& variant);

/// "float32 [batch, 3]", "an optional sequence of int64".
std::string describe_type(const ir::Type& type);

}  // namespace onnxc::backends
