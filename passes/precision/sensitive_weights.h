#pragma once

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// The places in a transformer where rounding a weight costs more than elsewhere.
enum class Sensitivity : uint8_t {
  vocabulary,  ///< It gives a score for each row of an embedding, which it may be tied to.
  attention,   ///< It projects the queries, keys or values.
  narrowing,   ///< It takes the activations of another product down to at most half their width.
};

/// What stands for the weights of a product or a lookup. That is the same for both uses of a tied embedding.
ir::Value stored_matrix(ir::Value weights);

/// By stored_matrix() of the right operands of products. Only the structure counts, since names differ by exporter.
ir::ValueMap<Sensitivity> sensitive_weights(const ir::Function& function);

/// What tells a vocabulary from a table of positions or rotations, which needs its precision.
bool is_vocabulary(ir::Value table);

}  // namespace onnxc::passes
