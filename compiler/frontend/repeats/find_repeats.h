#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// The domain of the functions that outlining makes.
inline constexpr std::string_view outlined_domain = "onnx_compile.blocks";

/// A stretch of the graph that is almost an instance of a block.
struct NearMiss {
  /// The first node that differs.
  std::string node;
  std::string op_type;
  std::string difference;
};

/// A function of the model, and how much of the model it stands for.
struct Block {
  std::string name;
  /// The nodes that one call runs, with nested calls expanded and constants left out.
  int64_t nodes = 0;
  /// How often it runs in the whole model, counting calls from other functions.
  int64_t calls = 0;
  /// Whether only other functions call it.
  bool nested = false;
  /// Its position among the model's functions.
  size_t function = 0;
  std::vector<NearMiss> near_misses;
};

struct RepeatOptions {
  /// Leaves initializers that are also inputs free to be overridden, as other runtimes allow.
  bool keep_overridable_initializers = false;
  bool find_near_misses = false;
};

/// Rewrites `model` so that blocks which repeat, by structure and never by name, become functions and calls, and
/// identical functions become one. What the model computes, and its inputs and outputs, stay the same; a second call
/// changes nothing. Returns the functions that run more than once, those that cover the most nodes first.
std::vector<Block> find_repeats(Model& model, const RepeatOptions& options = {});

/// Every function that runs, those that cover the most nodes first.
std::vector<Block> list_blocks(const Model& model);

/// The nodes of the whole model, counted as in Block::nodes.
int64_t expanded_node_count(const Model& model);

}  // namespace onnxc::frontend
