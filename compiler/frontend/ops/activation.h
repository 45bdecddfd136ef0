#pragma once

#include <span>

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// A function of one element with up to two parameters, for the operators that name one in an attribute.
struct Activation {
  std::string_view name;
  /// 0 if it is not an operator of its own.
  int64_t since;
  int parameters;
  float alpha;
  float beta;
  Value (*apply)(Value x, double alpha, double beta);
};

/// Ignores case. Throws UserError for an unknown name.
const Activation& activation_named(std::string_view name);

}  // namespace onnxc::frontend::ops
