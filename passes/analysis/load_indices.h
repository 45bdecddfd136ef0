#pragma once

#include "compiler/ir/ops.h"

namespace onnxc::passes {

/// The indices at which a load with a symbolic position reads, in a shape with as many elements as its operand.
/// They are right wherever the load happens.
using IndicesIn = std::function<std::vector<Dim>(const Shape&)>;
using LoadRule = std::function<ir::Expr(const ir::Expr& load, const IndicesIn&)>;

/// Puts what `rule` gives in the place of each load. Dividing a position by the extents simplifies only if each index
/// is seen to be in range, and for a window over padding or a part of a concatenation that follows only from the
/// selects around the load, which this takes into account.
ir::Expr rewrite_loads(const ir::Expr& formula, const LoadRule& rule);

}  // namespace onnxc::passes
