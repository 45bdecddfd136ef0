#include "compiler/frontend/import/instance.h"

#include <algorithm>

#include "compiler/frontend/ops/region.h"
#include "compiler/support/hash.h"

namespace onnxc::frontend {
namespace {

/// Shape arithmetic is a few steps on a few numbers. These bound what each call repeats.
constexpr size_t most_steps = 64;
constexpr int64_t most_elements = 2 * ir::largest_rank;

uint64_t hash_dims(uint64_t seed, const std::vector<Dim>& dims) {
  for (const Dim& dim : dims) seed = hash_combine(seed, dim.hash());
  return seed;
}

bool is_given(ir::Value value) { return ops::is_known(value) || value.as<ir::Parameter>(); }

}  // namespace

bool Signature::operator==(const Signature& other) const {
  const auto same = [](const ops::BoundAttribute& a, const ops::BoundAttribute& b) {
    return a.name == b.name && *a.value == *b.value;
  };
  return function == other.function && arguments == other.arguments &&
         std::ranges::equal(attributes, other.attributes, same);
}

size_t SignatureHash::operator()(const Signature& signature) const {
  uint64_t hash = hash_text(signature.function->name);
  for (const Signature::Argument& argument : signature.arguments) {
    if (!argument) continue;
    if (const auto* parameter = std::get_if<ir::Parameter>(&*argument)) hash = hash_dims(hash, parameter->type.shape);
    if (const auto* constant = std::get_if<ir::Constant>(&*argument))
      hash = hash_combine(hash, constant->tensor.hash());
    if (const auto* dims = std::get_if<ir::Dims>(&*argument)) hash = hash_dims(hash, dims->values);
  }
  return hash;
}

Instance::Instance(ir::Function& function, const ops::Items& outputs) : function_(&function) {
  ir::Values results;
  for (const ops::Item& item : outputs) {
    Output& output = outputs_.emplace_back();
    if (item.kind == ops::Item::Kind::absent) continue;
    ir::ValueMap<size_t> traced;
    if (!trace(item.tensor(), output.steps, traced)) output.steps.clear();
    if (is_given(item.tensor())) continue;
    output.result = results.size();
    results.push_back(item.tensor());
  }
  function.set_results(results);
  function.sweep();
}

bool Instance::trace(ir::Value value, std::vector<Step>& steps, ir::ValueMap<size_t>& traced) const {
  if (traced.contains(value)) return true;
  const ir::Node& node = value.node();
  const bool small = provably_at_most(product(value.shape()), most_elements);
  if (traced.size() >= most_steps || !(small || is_given(value)) || !callees_of(node.operation()).empty()) return false;
  traced.emplace(value, 0);
  Step step = {.operation = node.operation()};
  for (const ir::Value operand : node.operands()) {
    if (!trace(operand, steps, traced)) return false;
    step.operands.push_back(traced.at(operand));
  }
  step.position = std::ranges::find(function_->parameters(), value) - function_->parameters().begin();
  traced.at(value) = steps.size();
  steps.push_back(std::move(step));
  return true;
}

ir::Value Instance::replay(const std::vector<Step>& steps, ir::Function& caller, const ir::Values& arguments) {
  const auto is_parameter = [](const Step& step) { return std::holds_alternative<ir::Parameter>(step.operation); };
  const auto is_unknown = [&](const Step& step) {
    return is_parameter(step) && !ops::is_known(arguments[step.position]);
  };
  if (steps.empty() || (steps.size() > 1 && std::ranges::any_of(steps, is_unknown))) return {};
  ir::Values values;
  for (const Step& step : steps) {
    ir::Values operands;
    for (const size_t operand : step.operands) operands.push_back(values[operand]);
    values.push_back(is_parameter(step) ? arguments[step.position] : caller.make(step.operation, operands));
  }
  return values.back();
}

ops::Items Instance::call(ir::Function& caller, const ir::Values& arguments) const {
  const ir::Values results = caller.make_results(ir::Call{function_}, arguments);
  ops::Items items;
  for (const Output& output : outputs_) {
    const ir::Value replayed = replay(output.steps, caller, arguments);
    const bool from_call = output.result && !(replayed && ops::is_known(replayed));
    items.emplace_back(from_call ? results[*output.result] : replayed);
  }
  return items;
}

}  // namespace onnxc::frontend
