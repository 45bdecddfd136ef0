#pragma once

#include <string>

namespace onnxc::frontend::ops {

/// The supported operators with their opsets and limits, as the Markdown tables of docs/operators.md.
std::string operator_reference();

}  // namespace onnxc::frontend::ops
