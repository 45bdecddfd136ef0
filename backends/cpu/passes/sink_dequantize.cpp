#include "backends/cpu/passes/sink_dequantize.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "passes/analysis/call_sites.h"
#include "passes/analysis/fixed_values.h"
#include "passes/pipeline/matcher.h"
#include "passes/precision/quantized_values.h"
#include "passes/simplify/delay_dequantize.h"
#include "passes/simplify/mark_weights.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Forms = std::vector<std::optional<Quantized>>;

std::optional<Quantized> as_dequantized(Value value) {
  const std::optional<Quantized> x = as_quantized(value);
  return x && x->scale ? x : std::nullopt;
}

Value dequantized(const Quantized& x) { return quantization(Dequantize{}, x.values, {x.scale, x.zero_point}); }

/// The sites of `function`, if it has some and all are calls.
CallSites calls_of(const Function& function) {
  const CallSites sites = find_call_sites(function.module())[&function];
  return std::ranges::all_of(sites, [](const CallSite& site) { return site.node->as<Call>() != nullptr; })
             ? sites
             : CallSites();
}

void replace_calls(const Function& callee, const CallSites& sites, const std::function<Values(const Node&)>& replace) {
  std::vector<Function*> callers;
  for (const CallSite& site : sites) {
    if (std::ranges::count(callers, &site.node->function()) == 0) callers.push_back(&site.node->function());
  }
  for (Function* caller : callers) {
    caller->rewrite([&](const Node& node) {
      const bool calls = node.as<Call>() != nullptr && node.as<Call>()->callee == &callee;
      return calls ? std::optional(replace(node)) : std::nullopt;
    });
  }
}

/// Computes a fixed value of the callee again, at a call.
Value at_call(Value value, const Node& call) {
  if (!value) return {};
  const Values& parameters = value.function().parameters();
  if (value.as<Parameter>() != nullptr) return call.operand(std::ranges::find(parameters, value) - parameters.begin());
  Values operands;
  for (const Value operand : value.node().operands()) operands.push_back(at_call(operand, call));
  return copy_node(call.function(), value.node(), operands).front();
}

bool return_quantized(Function& function) {
  FixedValues fixed(function);
  Forms forms;
  Values results = function.results();
  for (Value& result : results) {
    std::optional<Quantized>& x = forms.emplace_back(as_dequantized(result));
    if (x && !(fixed.contains(x->scale) && (!x->zero_point || fixed.contains(x->zero_point)))) x.reset();
    if (x) result = x->values;
  }
  const CallSites sites = results == function.results() ? CallSites() : calls_of(function);
  if (sites.empty()) return false;
  function.set_results(results);
  replace_calls(function, sites, [&](const Node& call) {
    Values values = call.function().make_results(call.operation(), call.operands());
    for (size_t k = 0; k < values.size(); ++k) {
      if (forms[k])
        values[k] = dequantized({values[k], at_call(forms[k]->zero_point, call), at_call(forms[k]->scale, call)});
    }
    return values;
  });
  return true;
}

/// The parts of one of the arguments for a parameter, if they have the same types at all sites. It has a zero point
/// if any has one.
std::optional<Quantized> common_form(const CallSites& sites, size_t parameter) {
  std::optional<Quantized> common;
  for (const CallSite& site : sites) {
    const std::optional<Quantized> x = as_dequantized(site.argument(parameter));
    if (!x) return std::nullopt;
    if (!common) common = x;
    if (!common->zero_point) common->zero_point = x->zero_point;
    if (x->values.type() != common->values.type() || x->scale.type() != common->scale.type() ||
        (x->zero_point && x->zero_point.type() != common->zero_point.type())) {
      return std::nullopt;
    }
  }
  return common;
}

bool take_quantized(Function& function) {
  const CallSites sites = calls_of(function);
  Forms forms;
  for (size_t k = 0; k < function.parameters().size(); ++k) forms.push_back(common_form(sites, k));
  if (std::ranges::none_of(forms, [](const auto& form) { return form.has_value(); })) return false;
  Function& variant = function.module().add_function(function.name());
  const auto like = [&](Value value) { return value ? variant.add_parameter(value.type()) : Value(); };
  Values inner;
  // The parameter for each zero point, or null. The forms themselves do not outlive the rewriting of their callers.
  std::vector<std::optional<Value>> zero_points;
  for (const std::optional<Quantized>& form : forms) {
    const Quantized x = form ? Quantized{like(form->values), like(form->zero_point), like(form->scale)} : Quantized();
    inner.push_back(form ? dequantized(x) : like(function.parameters()[inner.size()]));
    zero_points.push_back(form ? std::optional(x.zero_point) : std::nullopt);
  }
  variant.set_results(inline_body(variant, function, inner));
  variant.sweep();
  delay_dequantize(variant);
  replace_calls(function, sites, [&](const Node& call) {
    Values arguments;
    for (size_t k = 0; k < zero_points.size(); ++k) {
      const Quantized x = zero_points[k] ? *as_dequantized(call.operand(k)) : Quantized{call.operand(k)};
      arguments.push_back(x.values);
      if (!zero_points[k]) continue;
      if (*zero_points[k])
        arguments.push_back(x.zero_point ? x.zero_point : zeros(call.function(), zero_points[k]->type()));
      arguments.push_back(x.scale);
    }
    return call.function().make_results(Call{&variant}, arguments);
  });
  return true;
}

bool dequantizes(const Function* function) {
  return std::ranges::any_of(function->nodes(),
                             [](const auto& node) { return node->template as<Dequantize>() != nullptr; });
}

}  // namespace

bool sink_dequantize(Module& module) {
  std::vector<Function*> functions = module.functions();
  if (std::ranges::none_of(functions, dequantizes)) return false;
  bool changed = false;
  for (Function* function : functions) {
    if (changed) delay_dequantize(*function);
    changed |= return_quantized(*function);
  }
  functions = module.functions();
  std::ranges::reverse(functions);
  for (Function* function : functions) changed |= take_quantized(*function);
  module.remove_unused_functions();
  for (Function* function : module.functions()) function->sweep();
  if (changed) mark_weights(module);
  return changed;
}

}  // namespace onnxc::passes
