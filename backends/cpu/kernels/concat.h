#pragma once

#include "backends/kernel/frame.h"

namespace onnxc::backends::cpu {

/// For a Concat of too many parts for a formula. The kernel reads their number and their widths from the launch, so it
/// has one small size, and serves all such nodes with elements of one width.
void generate_concat(kernel::Frame& frame);

}  // namespace onnxc::backends::cpu
