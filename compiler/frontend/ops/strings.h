#pragma once

#include "compiler/frontend/ops/common.h"

// A tensor of strings is held as bytes, with one more axis along which each string is padded with zeros.

namespace onnxc::frontend::ops {

Item as_strings(Value bytes);
/// Input `k`, which must hold strings, as bytes.
Value string_input(Op& op, size_t k);
Value string_list(ir::Function& function, const std::vector<std::string>& strings);
/// For a string Constant, or a Gather or Reshape of one: the bytes that stand for it.
Value bytes_of_constant(Value strings);

/// The shape of the strings themselves.
Shape string_shape(Value bytes);
/// As i64, with a last axis of size 1.
Value string_lengths(Value bytes);
Value with_width(Value bytes, const Dim& width);
Value same_strings(Value a, Value b);
/// For each string, its first position among the `keys`, or -1. The time does not grow with their number.
Value find_strings(Value bytes, const std::vector<std::string>& keys);

/// Lets the operators that only move elements around, such as Reshape and Gather, take strings; and the casts.
void add_string_views(Table& table);

}  // namespace onnxc::frontend::ops
