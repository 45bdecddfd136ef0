#pragma once

#include "compiler/ir/function.h"

namespace onnxc::ir {

/// The form in which a PackedConv has its weights. It follows from the rows of the matrix that went through Pack. The
/// plain form has one for each tap and input channel. In float32, and with one matrix, there are two more:
///
///     Winograd's     [span][span][inputs]    for a square kernel without strides; see winograd.h
///     by diagonals   [taps][group_width]     for groups of as many inputs as outputs, a power of two
///
/// In the second, column c of row d holds the weight from input channel c to output channel c xor d. That is a
/// block-diagonal matrix without its zeros.
struct ConvWeights {
  /// The side of a tile of outputs in Winograd's form, else 0.
  int64_t tile = 0;
  /// 0 unless they are stored by diagonals.
  int64_t group_width = 0;

  [[nodiscard]] bool is_plain() const { return tile == 0 && group_width == 0; }
};

/// Weights that fit no form count as plain.
ConvWeights conv_weights(const PackedConv& op, const Dim& inputs, const Type& packed);
/// Plain for any other operation.
ConvWeights conv_weights(const Node& node);

/// From the weights as a Conv takes them, to [taps * group_width, channels].
Value by_diagonals(Value weights);

/// From an unpacked matrix [1, rows, channels] in that form, to the weights as a Conv takes them.
Value plain_weights(const PackedConv& op, const ConvWeights& form, Value matrix);

}  // namespace onnxc::ir
