#pragma once

namespace onnxc::provider {

/// Reads the plug-in's request from standard input, and writes the reply to standard output. The process must have no
/// other threads. Throws as driver::compile() does.
void serve_request();

}  // namespace onnxc::provider
