#pragma once

#include "compiler/frontend/ops/common.h"

// Between numbers and strings, as bytes in the form of strings.h. Both ways follow the C library, as ONNX Runtime does.

namespace onnxc::frontend::ops {

/// Integers in full, and floats as by "%.8g", or as "NaN", "INF" and "-INF".
Value format_numbers(Value x);
/// As strtod, strtoll or strtoull, for the `type` f64, i64 or u64: white space before the number and any text after it
/// do not count. The run fails if there is no number, if it is hexadecimal, or if an integer is out of range.
Value parse_numbers(Value bytes, ElementType type);

}  // namespace onnxc::frontend::ops
