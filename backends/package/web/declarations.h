#pragma once

#include <string>

#include "backends/program/variant.h"

namespace onnxc::backends {

/// The TypeScript types of the loader, with the model's own inputs, outputs and state.
std::string typescript_declarations(const Variant& variant);

}  // namespace onnxc::backends
