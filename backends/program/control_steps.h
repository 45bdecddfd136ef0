#pragma once

#include "backends/program/step_writer.h"

namespace onnxc::backends {

/// Writes the steps of a Call, If, Loop, Bind, Check or RunKey. Returns false for any other node.
bool write_control_steps(StepWriter& writer, const ir::Node& node);

/// Writes loops on the CPU that may run at once, each as a strand.
void write_concurrent_loops(StepWriter& writer, std::span<const std::unique_ptr<ir::Node>> loops);

}  // namespace onnxc::backends
