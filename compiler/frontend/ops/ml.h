#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// A batch of feature vectors: a single vector becomes a batch of one.
Value feature_rows(Value x, ElementType type);
/// The attribute "post_transform".
std::string_view post_transform_of(const Op& op);
/// Turns [batch, classes] scores to probabilities, or leaves them, as the name says.
Value post_transform(std::string_view name, Value scores);
/// A constant of integers or strings.
Value class_labels(const Op& op);
/// Equality under which NaN equals NaN.
Value matches(Value x, Value key);

}  // namespace onnxc::frontend::ops
