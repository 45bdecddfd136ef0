#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// The domain of the functions that outlining makes.
inline constexpr std::string_view outlined_domain = "onnx_compile.blocks";

/// A function of the model, and how much of the model it stands for.
struct Block {
  std::string name;
  /// The nodes that one call runs, with nested calls expanded and constants left out.
  int64_t nodes = 0;
  /// How often it runs in the whole model, counting calls from other functions.
  int64_t calls = 0;
  /// Whether only other functions call it.
  bool nested = false;
};

/// Rewrites `model` so that blocks which repeat, by structure and never by name, become functions and calls, and
/// identical functions become one. What the model computes, and its inputs and outputs, stay the same.
/// Returns the functions that run more than once, those that cover the most nodes first.
std::vector<Block> find_repeats(Model& model);

}  // namespace onnxc::frontend
