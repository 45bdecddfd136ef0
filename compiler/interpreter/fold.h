#pragma once

#include "compiler/ir/module.h"

namespace onnxc::interpreter {

/// An ir::Module::Folder. Gives a Constant for small work on constants, and a Dims for work on Dims whose result can be
/// known symbolically. Large results stay lazy, quantized weights stay quantized, and what would fail is left to fail
/// at run time, since it may be in a branch that is never taken.
std::optional<ir::Value> fold(ir::Function& function, const ir::Operation& operation, const ir::Values& operands,
                              const ir::Type& result);

}  // namespace onnxc::interpreter
