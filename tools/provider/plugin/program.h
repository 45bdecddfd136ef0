#pragma once

#include <string>

#include "tools/provider/messages.h"

namespace onnxc::provider {

/// The onnx-compile program that ONNX_COMPILE names, or else the one that was installed with the plug-in at `library`,
/// or else the one on PATH.
std::string find_program(const std::string& library);

/// Runs the program, and gives its reply. Throws UsageError for wrong options, and UserError for any other failure.
std::string ask(const std::string& program, const Request& request);

}  // namespace onnxc::provider
