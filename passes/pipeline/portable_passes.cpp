#include "passes/pipeline/portable_passes.h"

#include "passes/pipeline/stages.h"
#include "passes/prune/prune_rows.h"
#include "passes/raise/attention.h"
#include "passes/raise/dequantize.h"
#include "passes/raise/gelu.h"
#include "passes/raise/lookups.h"
#include "passes/raise/normalize.h"
#include "passes/raise/padding.h"
#include "passes/raise/softmax.h"
#include "passes/simplify/batch_loop_products.h"
#include "passes/simplify/fold_batch_norm.h"
#include "passes/simplify/hoist_shared_work.h"
#include "passes/simplify/inline_functions.h"
#include "passes/simplify/mark_weights.h"
#include "passes/simplify/merge_columns.h"
#include "passes/simplify/merge_products.h"
#include "passes/simplify/propagate_arguments.h"
#include "passes/simplify/prune_signatures.h"
#include "passes/simplify/simplify.h"
#include "passes/simplify/sink_broadcasts.h"
#include "passes/simplify/trim_loops.h"

namespace onnxc::passes {

Pipeline portable_passes() {
  const Pass clean_up{"simplify", on_each_function(simplify)};
  const Pass prune{"prune-signatures", prune_signatures};
  const Pass mark{"mark-weights", mark_weights, true};
  return in_stages({
      {simplify_stage,
       {
           {"inline", inline_functions},
           clean_up,
           {"trim-loops", trim_loops},
           {"sink-broadcasts", sink_broadcasts},
           {"propagate-arguments", propagate_arguments},
           prune,
           clean_up,
           {"merge-columns", on_each_function(merge_columns)},
           mark,
       }},
      {raise_stage,
       {
           {"raise-dequantize", on_each_function(raise_dequantize)},
           {"raise-gelu", on_each_function(raise_gelu)},
           {"raise-normalize", on_each_function(raise_normalize)},
           {"raise-softmax", on_each_function(raise_softmax)},
           {"raise-attention", on_each_function(raise_attention)},
           {"raise-padding", on_each_function(raise_padding)},
           {"raise-lookups", on_each_function(raise_lookups)},
           {"fold-batch-norm", fold_batch_norm},
           {"batch-loop-products", batch_loop_products},
           {"hoist-shared-work", hoist_shared_work},
           clean_up,
           prune,
           mark,
           {"prune-rows", prune_rows},
           {"merge-products", on_each_function(merge_products)},
       }},
  });
}

}  // namespace onnxc::passes
