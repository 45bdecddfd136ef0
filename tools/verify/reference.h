#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/module.h"
#include "tools/driver/compile.h"
#include "tools/tensor_io/value_views.h"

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

/// Whether the module takes inputs of these sizes. They may be only its first inputs.
bool fits(const ir::Module& module, const std::vector<StoredValue>& inputs);
/// Imports the model as the program that runs on these inputs does: sizes of one name are equal, unless they differ
/// here.
std::unique_ptr<ir::Module> import_for(frontend::Model model, const std::vector<StoredValue>& inputs,
                                       const Pins& pins = {});

/// The interpreter draws the random numbers of a session's first run under this seed.
inline constexpr uint64_t reference_seed = 0;

/// Runs the reference interpreter, on values in the forms that run_once() has.
std::vector<StoredValue> interpret(const ir::Module& module, const std::vector<StoredValue>& inputs,
                                   const interpreter::OnProgress& on_progress = {});

/// Passes the interpreter's progress on to `options.on_progress`, as a stage of this name.
interpreter::OnProgress progress_of(std::string_view stage, const CompileOptions& options);

}  // namespace onnxc::driver
