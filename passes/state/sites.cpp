#include "passes/state/sites.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/ir/operands.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// `values` and all in their function that they are computed from, each once.
Values with_operands(Values values) {
  std::unordered_set<Value, ValueHash> seen(values.begin(), values.end());
  for (size_t k = 0; k < values.size(); ++k) {
    for (const Value operand : values[k].node().operands()) {
      if (seen.insert(operand).second) values.push_back(operand);
    }
  }
  return values;
}

Value argument_for(Value parameter, const Node& site) {
  const Values& parameters = parameter.function().parameters();
  return site.operand(first_argument(site) + (std::ranges::find(parameters, parameter) - parameters.begin()));
}

}  // namespace

Value leave_site(Value parameter, Sites& sites) {
  const Value argument = argument_for(parameter, *sites.back());
  sites.pop_back();
  return argument;
}

bool depends_on(Value value, const Sites& sites, const std::function<bool(Value)>& test) {
  Values pending{value};
  for (auto site = sites.rbegin(); site != sites.rend(); ++site) {
    for (const Value source : with_operands(std::exchange(pending, {}))) {
      if (source.as<Parameter>() != nullptr) {
        pending.push_back(argument_for(source, **site));
      } else if (test(source)) {
        return true;
      }
    }
  }
  return std::ranges::any_of(with_operands(std::move(pending)), test);
}

bool depends_on(Value value, const Sites& sites, Value source) {
  return depends_on(value, sites, [&](Value other) { return other == source; });
}

Shape alternatives(const If& branch, const Dim& symbol) {
  for (size_t k = 0; k < branch.results.size(); ++k) {
    const Shape& shape = branch.results[k].shape;
    const int64_t axis = std::ranges::find(shape, symbol) - shape.begin();
    if (axis < std::ssize(shape))
      return {branch.then_branch->results()[k].dim(axis), branch.else_branch->results()[k].dim(axis)};
  }
  return {};
}

}  // namespace onnxc::passes
