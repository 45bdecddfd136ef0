#pragma once

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

// Builders of the lowered contractions, for any pair of types that ir::can_contract allows.

namespace onnxc::passes {

bool worth_packing(const Dim& depth, const Dim& columns);
int64_t choose_panel(const Dim& columns, std::span<const Panel> panels);
ir::Value pack(ir::Value matrix, const PackingFacts& target);
/// Packs a matrix so that each `together` rows of a column share a word.
ir::Value pack_words(ir::Value matrix, int64_t together, const PackingFacts& target);
ir::Value packed_matmul(ir::Value a, ir::Value b, const PackingFacts& target, bool round_left = false);

/// From [M, C / groups, kernel...] to the [kernel..., C / groups, M] that the convolutions below take.
/// Their input and their result are channels last.
ir::Value taps_first(ir::Value weights);
bool is_packable(const ir::Conv& op, ir::Value weights);
ir::Value packed_conv(ir::Conv op, ir::Value input, ir::Value weights, const PackingFacts& target,
                      bool round_left = false);
/// A formula for one element at a time, on operands of one type.
ir::Value direct_conv(const ir::Conv& op, ir::Value input, ir::Value weights, const Shape& shape);

}  // namespace onnxc::passes
