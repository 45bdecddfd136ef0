#pragma once

#include <string>
#include <string_view>

#include "compiler/frontend/read/file_kind.h"

namespace onnxc::frontend {

/// The binary ModelProto for a model in one of the text formats. Throws UserError with the place of a syntax error.
std::string binary_from_text(std::string_view text, ModelFormat format);

}  // namespace onnxc::frontend
