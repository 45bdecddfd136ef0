#pragma once

#include "backends/program/step_writer.h"

namespace onnxc::backends {

/// Writes the steps of a Call, If, Loop, Bind, Check or RunKey. Returns false for any other node.
bool write_control_steps(StepWriter& writer, const ir::Node& node);

}  // namespace onnxc::backends
