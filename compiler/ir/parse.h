#pragma once

#include <memory>
#include <string_view>

#include "compiler/ir/module.h"

namespace onnxc::ir {

/// Reads the text that docs/ir.md describes. Throws UserError, with the line, for text that is not valid IR.
/// `folder` becomes the module's, and sees the nodes as they are read.
std::unique_ptr<Module> parse(std::string_view text, Module::Folder folder = nullptr);

}  // namespace onnxc::ir
