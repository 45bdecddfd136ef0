#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// [batch, sequence, heads * size] to [batch, heads, sequence, size], and back.
Value split_heads(Value x, const Dim& heads);
Value merge_heads(Value x);

/// [batch, heads, sequence, size] each. Keys and values may have fewer heads, each of which serves a run of queries.
struct Heads {
  /// Requires that the shapes fit, and repeats shared keys and values. The result is in f32 or wider.
  [[nodiscard]] Heads matched() const;
  [[nodiscard]] Shape score_shape() const { return replacing(query.shape(), 3, key.dim(2)); }

  Value query;
  Value key;
  Value value;
};

/// The attribute "scale", which by default, or if it is 0, is one over the root of the head size.
double attention_scale(const Op& op, Value query);
/// These take matched heads. `bias` may be null. Where `visible`, if it is given, is false, the score is the bias
/// alone.
Value attend(const Heads& heads, double scale, Value bias, Value visible = {});
Value scores_of(const Heads& heads, double scale);
Value soft_cap(Value scores, double cap);

/// [queries, keys]: whether a key is at most `offset` places after its query.
Value causal_mask(ir::Function& function, const Dim& queries, const Dim& keys, const Dim& offset);
/// `bias`, or zero if that is null, where `allowed` holds, and `fill` elsewhere.
Value masked(Value bias, Value allowed, Value fill);
/// `past` with `fresh` after it on the sequence axis. `past` may be null.
Value appended(Value past, Value fresh);

/// Rotates the first elements of each head in pairs. The tables are [batch or 1, sequence, pairs].
Value rotate(Value heads, Value cosines, Value sines, bool interleaved);
/// The same for a tensor whose heads may be merged.
Value rotate_input(Value x, const Dim& heads, Value cosines, Value sines, bool interleaved);

}  // namespace onnxc::frontend::ops
