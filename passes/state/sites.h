#pragma once

#include <functional>
#include <vector>

#include "compiler/ir/function.h"

namespace onnxc::passes {

/// The calls and branches that a value lies in, outermost first.
using Sites = std::vector<const ir::Node*>;

/// The argument for a parameter of the innermost site, which is taken off.
ir::Value leave_site(ir::Value parameter, Sites& sites);

/// Whether `value`, or one that it is computed from in its function or in those around it, passes `test`. A call on the
/// way is taken to read all its arguments. The only parameters that are tested are the entry's.
bool depends_on(ir::Value value, const Sites& sites, const std::function<bool(ir::Value)>& test);
bool depends_on(ir::Value value, const Sites& sites, ir::Value source);

/// What a symbol that `branch` binds is in each of its two branches.
Shape alternatives(const ir::If& branch, const Dim& symbol);

}  // namespace onnxc::passes
