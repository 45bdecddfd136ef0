#include "tools/verify/expectation.h"

#include <algorithm>

#include "compiler/support/error.h"
#include "tools/driver/staged_model.h"
#include "tools/verify/round_activations.h"

namespace onnxc::driver {
namespace {

using Values = std::vector<StoredValue>;

/// A kernel's errors are one more sample of those that are measured. For an output of a single element with normal
/// errors, it is above three times the largest of six samples in fewer than one case in a hundred.
constexpr double margin_over_samples = 3;
constexpr int most_samples = 6;

}  // namespace

bool rounds_weights(const passes::Pass& pass) { return pass.name == "lower-precision"; }

Expectation::Expectation(const Example& example, ExpectedOutputs outputs, CompileOptions options,
                         passes::Pipeline pipeline, Tolerance tolerance)
    : example_(example),
      outputs_(std::move(outputs)),
      options_(std::move(options)),
      pipeline_(std::move(pipeline)),
      tolerances_(outputs_.size(), tolerance),
      rounding_effects_(outputs_.size()) {
  while (!pipeline_.empty() && !rounds_weights(pipeline_.back())) pipeline_.pop_back();
}

std::optional<Values> Expectation::interpret_after(std::string_view stage, size_t pass_count,
                                                   const std::function<bool(ir::Module&)>& edit) const {
  StagedModel model(example_.model, options_, [](const std::string&) {});
  if (options_.outline && !pipeline_.empty()) model.find_repeats();
  const std::vector<StagedModule> staged = model.import();
  // A specialization may round other weights than the general module, and what init operations give is not rounded.
  const auto chosen = std::ranges::find_if(staged, [&](const StagedModule& candidate) {
    return candidate.kind != StagedModule::Kind::loader && fits(*candidate.module, example_.inputs);
  });
  if (chosen == staged.end()) return std::nullopt;
  ir::Module& module = *chosen->module;
  for (const passes::Pass& pass : std::span(pipeline_).first(pass_count)) pass.run(module);
  if (edit && !edit(module)) return std::nullopt;
  Values inputs = example_.inputs;
  if (staged.back().kind == StagedModule::Kind::loader) {
    std::ranges::move(interpret(*staged.back().module, {}), std::back_inserter(inputs));
  }
  return interpret(module, inputs, progress_of(stage, options_));
}

const Values& Expectation::with_rounded_weights() {
  if (!with_rounded_weights_) with_rounded_weights_ = interpret_after("reference, rounded weights", pipeline_.size());
  return with_rounded_weights_.value();
}

void Expectation::allow_for_rounded_weights() {
  if (pipeline_.empty()) return;
  std::optional<Values> before;
  try {
    before = interpret_after("reference, before rounding", pipeline_.size() - 1);
  } catch (const Error&) {
    return;  // A pass is at fault, which the comparison with the model as it is written will show.
  }
  if (!before) return;
  for (size_t k = 0; k < outputs_.size(); ++k) {
    std::optional<StoredValue>& output = outputs_[k];
    if (!output || !compare((*before)[k], *output, tolerances_[k]).difference.empty()) continue;
    output = with_rounded_weights()[k];
    rounding_effects_[k] = compare(with_rounded_weights()[k], (*before)[k], {}).largest_error;
  }
}

bool Expectation::measure_rounded_activations() {
  if (samples_ == most_samples) return false;
  const auto round = [sample = samples_++](ir::Module& module) { return round_activations(module, sample); };
  const std::optional<Values> disturbed = interpret_after("reference, rounded activations", pipeline_.size(), round);
  if (!disturbed) {
    samples_ = most_samples;
    return false;
  }
  for (size_t k = 0; k < outputs_.size(); ++k) {
    const double error = compare((*disturbed)[k], with_rounded_weights()[k], {}).largest_error;
    tolerances_[k].margin = std::max(tolerances_[k].margin, margin_over_samples * error);
  }
  return true;
}

std::vector<VerifiedValue> Expectation::check(const Values& results) {
  std::vector<VerifiedValue> checked;
  for (size_t k = 0; k < outputs_.size(); ++k) {
    const std::optional<StoredValue>& output = outputs_[k];
    if (!output) continue;
    Comparison comparison = compare(results.at(k), *output, tolerances_[k]);
    while (!comparison.difference.empty() && !tolerances_[k].absolute && measure_rounded_activations()) {
      comparison = compare(results[k], *output, tolerances_[k]);
    }
    checked.push_back({example_.model.graph.outputs[k].name, describe_type(*output), comparison, rounding_effects_[k]});
  }
  return checked;
}

}  // namespace onnxc::driver
