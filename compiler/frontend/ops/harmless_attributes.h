#pragma once

#include "compiler/frontend/ops/op.h"

namespace onnxc::frontend::ops {

/// Whether the result is right though the importer of `op_type` has not read this attribute. Any other attribute that
/// goes unread is refused, since it may be misspelled, or newer than the importer.
bool is_harmless(std::string_view op_type, const BoundAttribute& attribute);

}  // namespace onnxc::frontend::ops
