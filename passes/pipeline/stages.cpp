#include "passes/pipeline/stages.h"

#include <utility>

#include "compiler/ir/classify.h"
#include "compiler/support/error.h"

namespace onnxc::passes {
namespace {

using namespace ir;

bool is_in_place(const Operation& operation) {
  const auto* scatter = std::get_if<Scatter>(&operation);
  return scatter != nullptr && scatter->in_place;
}

bool is_unfused(const Operation& operation) { return !is_any_of<Bands>(operation) && !is_in_place(operation); }

bool is_portable(const Operation& operation) {
  return is_unfused(operation) && !has_epilogue(operation) &&
         !is_any_of<Pack, PackBlocks, FusedAttention, Fft>(operation);
}

/// A Reshape is only another name for its operand.
bool is_schedulable(const Operation& operation) {
  return is_control(operation) ||
         is_any_of<Constant, Reshape, Concat, RunKey, Compute, Scatter, Scan, Sort, TopK, ArgReduce, TruePositions,
                   SuppressBoxes, Fourier, Fft, Resample, SamplePoints, DecisionTrees, PackedMatMul, PackedConv,
                   DirectMatMul, PlanarConv, FusedAttention, Bands>(operation);
}

bool run_without_folding(const std::function<bool(Module&)>& run, Module& module) {
  const Module::Folder folder = std::exchange(module.folder, nullptr);
  const bool changed = run(module);
  module.folder = folder;
  return changed;
}

}  // namespace

const Stage state_stage{"state", is_portable};
const Stage simplify_stage{"simplify", is_portable};
const Stage raise_stage{"raise", is_portable};
const Stage precision_stage{"precision", is_portable};
const Stage lower_stage{"lower", is_unfused};
const Stage formulas_stage{
    "formulas", [](const Operation& operation) { return is_schedulable(operation) && is_unfused(operation); }, false};
const Stage fuse_stage{
    "fuse", [](const Operation& operation) { return is_schedulable(operation) && !is_in_place(operation); }, false};
const Stage in_place_stage{"in-place", is_schedulable, false};

Pipeline in_stages(std::initializer_list<StagedPasses> stages) {
  Pipeline all;
  for (const auto& [stage, passes] : stages) {
    for (const Pass& pass : passes) {
      Pass& added = all.emplace_back(pass);
      if (!stage.folds) added.run = [run = pass.run](Module& module) { return run_without_folding(run, module); };
      if (&pass == &passes.back()) added.ends = &stage;
    }
  }
  return all;
}

void verify_stage(const Stage& stage, const Module& module) {
  for (const Function* function : module.functions()) {
    if (function == module.initializer) continue;
    for (const auto& node : function->nodes()) {
      if (stage.is_legal(node->operation())) continue;
      bug("the stage {} left a {} in the function {}", stage.name, name_of(node->operation()), function->name());
    }
  }
}

}  // namespace onnxc::passes
