#pragma once

#include <string>

#include "compiler/ir/module.h"

namespace onnxc::ir {

struct PrintOptions {
  /// Without this, a large constant is printed as `...`, and the text does not parse.
  bool large_constants = false;
  bool origins = true;
};

/// The text that docs/ir.md describes and parse() reads.
std::string print(const Module& module, const PrintOptions& options = {});
/// One function, without its callees.
std::string print(const Function& function, const PrintOptions& options = {});
/// The name and the attributes, such as `transpose order=[1, 0]`.
std::string print(const Operation& operation, const PrintOptions& options = {});

}  // namespace onnxc::ir
