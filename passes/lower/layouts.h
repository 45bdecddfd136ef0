#pragma once

#include "compiler/ir/module.h"

namespace onnxc::passes {

/// The transpose from [N, C, spatial...] to [N, spatial..., C].
ir::Ints to_channels_last(int64_t rank);

/// Keeps channels last from one convolution to the next. The transposes back to channels-first are pushed down through
/// the operations in between, and out of functions, until they cancel.
bool propagate_layouts(ir::Module& module);

}  // namespace onnxc::passes
