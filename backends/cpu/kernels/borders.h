#pragma once

#include <functional>

#include "backends/kernel/formula_emitter.h"
#include "passes/analysis/interior.h"

namespace onnxc::backends::cpu {

/// Consecutive values of an index, as FormulaEmitter::for_each_vector takes them.
struct Stretch {
  kernel::Value first;
  kernel::Value count;
  Dim extent;
};

using StretchBody = std::function<void(const Stretch&)>;

/// Gives `inside` the whole steps of `step` values of `row` that lie in the interior, and `border` what is before and
/// after those. Each is called once, so the two borders share their code.
void split_at_borders(kernel::Builder& builder, kernel::FormulaEmitter& emitter, const passes::Interior& interior,
                      const Stretch& row, int64_t step, const StretchBody& inside, const StretchBody& border);

}  // namespace onnxc::backends::cpu
