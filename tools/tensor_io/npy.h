#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "compiler/support/tensor.h"

/// NumPy's .npy format. NumPy has no bfloat16, 8-bit floats or types narrower than a byte, so as with the ml_dtypes
/// package those are stored as void elements of one or two bytes.
namespace onnxc::driver {

/// Void elements are taken as `expected`, if that is such a type and has their size. Throws UserError.
Tensor parse_npy(std::string_view contents, std::optional<ElementType> expected = std::nullopt);

std::string serialize_npy(const Tensor& tensor);

}  // namespace onnxc::driver
