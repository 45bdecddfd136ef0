#pragma once

#include <functional>
#include <vector>

#include "compiler/ir/module.h"

// The reference interpreter: slow, plain, and the oracle for everything else. Sums accumulate in double.

namespace onnxc::interpreter {

/// Is told how much of a run is done, in percent, whenever that changes. Each node counts alike.
using OnProgress = std::function<void(int)>;

/// Binds symbols from the arguments' shapes and runs the function. Throws UserError for arguments that do not fit the
/// parameters, and for whatever fails the run, naming the node.
std::vector<Tensor> run(const ir::Function& function, std::vector<Tensor> arguments,
                        const OnProgress& on_progress = {});

/// Runs the initializer, if there is one, and then the entry on `inputs`.
std::vector<Tensor> run(const ir::Module& module, std::vector<Tensor> inputs, const OnProgress& on_progress = {});

}  // namespace onnxc::interpreter
