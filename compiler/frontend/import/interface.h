#pragma once

#include <functional>

#include "compiler/frontend/ops/op.h"
#include "compiler/ir/module.h"

namespace onnxc::frontend {

/// Adds the parameters of one input to the entry function. `tensor_type` is asked about a declared tensor.
ops::Item add_input(ir::Module& module, const ValueInfo& input,
                    const std::function<ir::Type(const ValueInfo&)>& tensor_type);

/// Appends the results of one output to the entry function.
void add_output(ir::Module& module, const ValueInfo& output, const ops::Item& item);

}  // namespace onnxc::frontend
