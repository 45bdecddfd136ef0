#pragma once

#include <string>
#include <vector>

#include "compiler/ir/module.h"
#include "tools/driver/value_views.h"

namespace onnxc::driver {

/// An input or an output of the model, and where the entry function has it.
struct Port {
  std::string name;
  ir::Bundle bundle;
  /// Whether it is a tensor of numbers, and so is its one part.
  bool plain = false;
};

std::vector<Port> input_ports(const ir::Module& module);
std::vector<Port> output_ports(const ir::Module& module);

/// Runs the reference interpreter, on values in the forms that run_once() has.
std::vector<StoredValue> interpret(const ir::Module& module, const std::vector<StoredValue>& inputs);

}  // namespace onnxc::driver
