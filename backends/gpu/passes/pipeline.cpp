#include "backends/gpu/passes/pipeline.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/passes/integer_products.h"
#include "backends/cpu/passes/pair_products.h"
#include "backends/cpu/passes/sink_dequantize.h"
#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/reductions.h"
#include "backends/gpu/passes/narrow_activations.h"
#include "backends/gpu/passes/product_operands.h"
#include "backends/gpu/passes/scatters.h"
#include "passes/fuse/fuse.h"
#include "passes/lower/exact_float_sums.h"
#include "passes/lower/expand_algorithms.h"
#include "passes/lower/layouts.h"
#include "passes/lower/lower_attention.h"
#include "passes/lower/pack_contractions.h"
#include "passes/lower/split_weights.h"
#include "passes/lower/to_formulas.h"
#include "passes/pipeline/stages.h"
#include "passes/simplify/hoist_from_loops.h"
#include "passes/simplify/prune_signatures.h"
#include "passes/simplify/simplify.h"

namespace onnxc::backends::gpu {
namespace {

/// OpenCL promises a kernel 1,024 bytes of parameters, of which each buffer takes 16.
constexpr int64_t most_concatenated = 32;

bool split_wide_concats(ir::Function& function) {
  return function.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    const auto* concat = node.as<ir::Concat>();
    ir::Values parts = node.operands();
    if (concat == nullptr || std::ssize(parts) <= most_concatenated) return std::nullopt;
    while (std::ssize(parts) > most_concatenated) {
      ir::Values groups;
      for (auto first = parts.begin(); first != parts.end();) {
        const auto last = first + std::min(most_concatenated, parts.end() - first);
        groups.push_back(function.make(*concat, {std::exchange(first, last), last}));
      }
      parts = std::move(groups);
    }
    return ir::Values{function.make(*concat, parts)};
  });
}

bool to_gpu_formulas(ir::Function& function) {
  const bool changed = tabulate_positions(function);
  return passes::to_formulas(function) || changed;
}

/// Lets callers take one of the results that a function gives twice.
bool merge_equal_results(ir::Function& function) {
  return function.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    if (node.as<ir::Call>() == nullptr) return std::nullopt;
    const ir::Values& given = node.as<ir::Call>()->callee->results();
    std::vector<int64_t> firsts;
    for (const ir::Value result : given) firsts.push_back(std::ranges::find(given, result) - given.begin());
    if (firsts == identity_permutation(std::ssize(given))) return std::nullopt;
    return permuted(copy_node(function, node, node.operands()), firsts);
  });
}

/// Narrowing turns casts into plain copies, and a tensor and its rounded copy into the same result.
bool narrow_and_tidy(ir::Module& module, const KernelOptions& options) {
  if (!narrow_activations(module, options)) return false;
  passes::on_run_time_functions(passes::fuse)(module);
  if (passes::on_run_time_functions(merge_equal_results)(module)) passes::prune_signatures(module);
  return true;
}

}  // namespace

passes::Pipeline gpu_lowering(const KernelOptions& options) {
  using namespace passes;
  TargetFacts facts{{.panels = {{.columns = 1}, {.columns = block_panel_width, .cost = 2}}, .reads_blocks = true}};
  if (options.tensor_cores) facts.integer_left = ElementType::i8;
  const auto with_options = [&](auto* pass) {
    return [pass, options](auto& subject) { return pass(subject, options); };
  };
  const auto split_reductions = [blocks = options.wanted_blocks](ir::Function& function) {
    return split_long_reductions(function, blocks);
  };
  return in_stages({
      {lower_stage,
       {
           {"expand-algorithms", on_each_function(expand_algorithms), true},
           {"join-biases", on_each_function(join_biases)},
           {"narrow-attention", on_each_function(with_options(narrow_attention))},
           {"lower-attention", on_each_function(lower_attention)},
           {"sink-dequantize", [facts](ir::Module& module) { return facts.integer_left && sink_dequantize(module); }},
           {"integer-products", on_each_function([facts](auto& f) { return use_integer_products(f, facts); })},
           {"exact-float-sums", on_each_function(use_exact_float_sums)},
           {"pack-contractions", on_each_function([facts](auto& f) { return pack_contractions(f, facts); })},
           {"pad-channels", on_each_function(with_options(pad_channels))},
           {"propagate-layouts", propagate_layouts},
           {"simplify", on_each_function(simplify)},
           {"split-weights", split_weights, true},
           {"hoist-from-loops", hoist_from_loops},
           {"prune-signatures", prune_signatures},
           {"split-concats", on_run_time_functions(split_wide_concats), true},
       }},
      {formulas_stage, {{"to-formulas", on_run_time_functions(to_gpu_formulas), true}}},
      {fuse_stage,
       {
           {"fuse", on_run_time_functions(fuse)},
           {"pair-products", on_run_time_functions(pair_products)},
           {"absorb-into-scatters", on_run_time_functions(absorb_into_scatters)},
           {"narrow-activations", with_options(narrow_and_tidy)},
           {"split-reductions", on_run_time_functions(split_reductions)},
           {"absorb-prologues", on_run_time_functions(absorb_prologues)},
           {"adjoin-scatters", on_run_time_functions(adjoin_scatters)},
       }},
  });
}

}  // namespace onnxc::backends::gpu
