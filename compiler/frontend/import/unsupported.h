#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

struct UnsupportedOperator {
  std::string domain;
  std::string op_type;
  /// The version of the domain that the model imports; 0 if it imports none.
  int64_t opset = 0;
  /// A node in a function counts once for each call.
  int64_t nodes = 0;
  std::string first_node;
};

/// The operators that the model runs and that have neither an implementation nor a function body, in order of first
/// use.
std::vector<UnsupportedOperator> unsupported_operators(const Model& model);

/// An indented table with one line for each operator, and no final newline.
std::string describe(const std::vector<UnsupportedOperator>& operators);

/// Throws UserError if the model uses an opset newer than the compiler knows, or else lists all unsupported operators.
void require_supported(const Model& model);

}  // namespace onnxc::frontend
