#include "backends/cpu/passes/pipeline.h"

#include <unordered_set>

#include "backends/cpu/passes/absorb_formulas.h"
#include "backends/cpu/passes/absorb_views.h"
#include "backends/cpu/passes/choose_algorithms.h"
#include "backends/cpu/passes/direct_products.h"
#include "backends/cpu/passes/fuse_bands.h"
#include "backends/cpu/passes/integer_products.h"
#include "backends/cpu/passes/join_columns.h"
#include "backends/cpu/passes/keep_channels_first.h"
#include "backends/cpu/passes/lower_sampling.h"
#include "backends/cpu/passes/merge_groups.h"
#include "backends/cpu/passes/pair_products.h"
#include "backends/cpu/passes/planar_convs.h"
#include "backends/cpu/passes/round_products.h"
#include "backends/cpu/passes/sink_dequantize.h"
#include "backends/cpu/passes/split_reductions.h"
#include "backends/cpu/passes/winograd.h"
#include "passes/fuse/fuse.h"
#include "passes/lower/exact_float_sums.h"
#include "passes/lower/layouts.h"
#include "passes/lower/lower_attention.h"
#include "passes/lower/pack_contractions.h"
#include "passes/lower/split_weights.h"
#include "passes/lower/to_formulas.h"
#include "passes/pipeline/stages.h"
#include "passes/plan/concurrent_loops.h"
#include "passes/prune/skip_padding.h"
#include "passes/simplify/hoist_from_loops.h"
#include "passes/simplify/prune_signatures.h"
#include "passes/simplify/simplify.h"

namespace onnxc::backends::cpu {
namespace {

/// As on_run_time_functions, without the bodies of Bands, each of which is one task.
std::function<bool(ir::Module&)> outside_bands(std::function<bool(ir::Function&)> pass) {
  return [pass = std::move(pass)](ir::Module& module) {
    std::unordered_set<const ir::Function*> bodies;
    for (const ir::Function* function : module.functions()) {
      for (const auto& node : function->nodes()) {
        if (const auto* bands = node->as<ir::Bands>()) bodies.insert(bands->body);
      }
    }
    return passes::on_run_time_functions(
        [&](ir::Function& function) { return !bodies.contains(&function) && pass(function); })(module);
  };
}

}  // namespace

passes::Pipeline cpu_lowering(const CpuTarget& target) {
  using namespace passes;
  const TargetFacts facts = target.facts();
  const auto with_facts = [&](auto* pass) {
    return [pass, facts](ir::Function& function) { return pass(function, facts); };
  };
  const auto leaving_kernels = [](ir::Function& function) {
    return to_formulas_except(function, [](const ir::Node& node) {
      return has_sampling_kernel(node) || node.as<ir::DecisionTrees>() != nullptr;
    });
  };
  return in_stages({
      {lower_stage,
       {
           {std::string(skip_padding_name), skip_padding},
           {"choose-algorithms", on_each_function(choose_algorithms), true},
           {"lower-attention", on_each_function(lower_attention)},
           {"sink-dequantize", sink_dequantize},
           {"integer-winograd", on_each_function(with_facts(use_integer_winograd))},
           {"integer-products", on_each_function(with_facts(use_integer_products))},
           {"round-products", [target](ir::Module& module) { return round_products(module, target); }},
           {"winograd", [facts](ir::Module& module) { return use_winograd(module, facts); }},
           {"planar-convs", on_each_function(with_facts(use_planar_convs))},
           {"keep-channels-first", on_each_function(with_facts(keep_channels_first))},
           {"merge-groups", on_each_function(with_facts(merge_groups))},
           {"exact-float-sums", on_each_function(use_exact_float_sums)},
           {"direct-products", on_each_function(with_facts(use_direct_products))},
           {"pack-contractions", on_each_function(with_facts(pack_contractions))},
           {"propagate-layouts", propagate_layouts},
           {"lower-sampling", on_each_function(with_facts(lower_sampling))},
           {"simplify", on_each_function(simplify)},
           {"split-weights", split_weights, true},
           {"hoist-from-loops", hoist_from_loops},
           {"prune-signatures", prune_signatures},
       }},
      {formulas_stage, {{"to-formulas", on_run_time_functions(leaving_kernels), true}}},
      {fuse_stage,
       {
           {"fuse", on_run_time_functions(fuse)},
           {"pair-products", on_run_time_functions(pair_products)},
           {"absorb-views", on_run_time_functions(absorb_views)},
           {"absorb-formulas", on_run_time_functions(absorb_formulas)},
           {"fuse-bands", on_run_time_functions(with_facts(fuse_bands))},
           {"join-columns", outside_bands(with_facts(join_columns))},
           {"split-reductions", outside_bands(with_facts(split_reductions))},
           {"adjoin-loops", on_run_time_functions(adjoin_loops)},
       }},
  });
}

}  // namespace onnxc::backends::cpu
