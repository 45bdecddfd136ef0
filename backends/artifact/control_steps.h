#pragma once

#include "backends/artifact/step_writer.h"

namespace onnxc::backends {

/// Writes the steps of a Call, If, Loop, Bind or Check. Returns false for any other node.
bool write_control_steps(StepWriter& writer, const ir::Node& node);

/// `cause`, after the ONNX nodes that `node` came from.
std::string failure_message(const ir::Node& node, std::string_view cause);

}  // namespace onnxc::backends
