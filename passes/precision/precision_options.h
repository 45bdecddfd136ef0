#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compiler/support/element_type.h"

namespace onnxc::passes {

struct PrecisionOptions {
  /// f32, f16, bf16, or i16 for scaled blocks: what contractions read. Their results are always f32.
  ElementType compute = ElementType::f32;
  /// 8 or 4 to quantize weights; else 0.
  int64_t weight_bits = 0;
  /// Regular expressions. A node in whose name one is found keeps its precision.
  std::vector<std::string> keep_fp32;
  /// The types in which callers pass inputs and get outputs, by name.
  std::map<std::string, ElementType> io;
};

}  // namespace onnxc::passes
