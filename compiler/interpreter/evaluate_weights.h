#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/ir/module.h"

namespace onnxc::interpreter {

/// Is given the position of a result of the initializer, and its value, which may lie at any alignment.
using WeightSink = std::function<void(int64_t position, const Tensor& weight)>;

/// Evaluates `module.initializer` on up to `jobs` threads and gives each of its results to `sink` once, as soon as it
/// is ready, so that only a few weights are in memory at a time. Calls of `sink` come in any order and may overlap.
/// Returns warnings for the user.
std::vector<std::string> evaluate_weights(const ir::Module& module, int jobs, const WeightSink& sink);

}  // namespace onnxc::interpreter
