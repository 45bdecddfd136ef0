#pragma once

#include "passes/pipeline/pass.h"

namespace onnxc::passes {

/// The simplifying and raising passes that every back end starts with. They leave the weights marked.
Pipeline portable_passes();

}  // namespace onnxc::passes
