#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compiler/support/element_type.h"

namespace onnxc::passes {

/// The weights of a node in whose name the regular expression is found are quantized to 8, 6, 5 or 4 bits.
struct NodeBits {
  std::string pattern;
  int64_t bits = 8;
};

struct PrecisionOptions {
  /// f32, f16, bf16, or i16 for scaled blocks: what contractions read. Their results are always f32.
  ElementType compute = ElementType::f32;
  /// 8, 6, 5 or 4 to quantize weights; else 0.
  int64_t weight_bits = 0;
  /// Regular expressions. A node in whose name one is found keeps its precision.
  std::vector<std::string> keep_fp32;
  /// The types in which callers pass inputs and get outputs, by name.
  std::map<std::string, ElementType> io;
  /// These override `weight_bits`. Of those that match a node, the last counts.
  std::vector<NodeBits> node_bits;
};

}  // namespace onnxc::passes
