#pragma once

#include <optional>
#include <span>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// The size to tune an open axis of one of `inputs` for, if all the axes of its name look like a batch, or all like the
/// side of an image. Nothing for a sequence, which may be one token or thousands.
std::optional<int64_t> typical_size_by_role(std::span<const ValueInfo* const> inputs, const ValueInfo& input,
                                            size_t axis);

}  // namespace onnxc::frontend
