#include "passes/portable_passes.h"

#include "passes/simplify/mark_weights.h"
#include "passes/simplify/simplify.h"

namespace onnxc::passes {

Pipeline portable_passes() {
  return {
      {"simplify", on_each_function(simplify)},
      {"mark-weights", mark_weights, true},
  };
}

}  // namespace onnxc::passes
