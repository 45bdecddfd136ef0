#include "compiler/frontend/repeats/function_body.h"

#include <algorithm>
#include <map>

#include "compiler/frontend/names.h"
#include "compiler/frontend/repeats/greatest_first.h"
#include "compiler/frontend/repeats/operator_traits.h"
#include "compiler/frontend/repeats/structure_keys.h"

namespace onnxc::frontend {
namespace {

void forget_dimension_names(DeclaredType& type) {
  if (type.shape) {
    for (Dimension& dimension : *type.shape) dimension.name.clear();
  }
  if (type.contained) {
    DeclaredType contained = *type.contained;
    forget_dimension_names(contained);
    type.contained = std::make_shared<const DeclaredType>(std::move(contained));
  }
}

/// Drops what a subgraph declares that may hold only for the instance it came from.
void forget_hints(Graph& subgraph) {
  subgraph.value_infos.clear();
  for (ValueInfo& input : subgraph.inputs) forget_dimension_names(input.type);
  for (ValueInfo& output : subgraph.outputs) forget_dimension_names(output.type);
  for (Node& node : subgraph.nodes) edit_subgraphs(node, forget_hints);
}

template <class Get>
Column map_column(const Column& column, const Get& get) {
  Column result(column.size());
  std::ranges::transform(column, result.begin(), get);
  return result;
}

template <class Get>
bool is_uniform(const Column& column, const Get& get) {
  return std::ranges::all_of(column, [&](Id id) { return get(id) == get(column.front()); });
}

/// Walks all instances in step.
class BodyBuilder {
 public:
  explicit BodyBuilder(const Dataflow& flow) : flow_(flow) {}

  FunctionBody build(const std::vector<std::vector<Id>>& instances, std::span<const Id> leading_inputs) {
    for (const Id member : instances.front()) {
      for (const Graph* subgraph : subgraphs(*flow_.operations[member].node)) {
        for_each_definition(*subgraph, [&](const std::string& name) { value_names_.claim(name); });
      }
    }
    for (const Id input : leading_inputs) add_parameter({input});
    for (size_t i = 0; i < instances.front().size(); ++i) {
      Column members;
      for (const std::vector<Id>& instance : instances) members.push_back(instance[i]);
      const Node& node = add_node(members);
      const std::vector<Id>& results = flow_.operations[members.front()].results;
      for (size_t k = 0; k < results.size(); ++k) body_.inner_names.emplace(results[k], node.outputs[k]);
    }
    sort_greatest_first(parameters_, [&](const Parameter& parameter) {
      const Id argument = parameter.arguments.back();
      if (std::ranges::count(leading_inputs, argument) > 0) return 2;
      return flow_.values[argument].constant == nullptr ? 1 : 0;
    });
    for (Parameter& parameter : parameters_) {
      body_.graph.inputs.push_back({.name = std::move(parameter.name)});
      body_.arguments.push_back(std::move(parameter.arguments));
    }
    return std::move(body_);
  }

 private:
  struct Parameter {
    std::string name;
    Column arguments;
  };

  [[nodiscard]] Column operands_at(const Column& operations, size_t slot) const {
    return map_column(operations, [&](Id operation) { return flow_.operations[operation].operands[slot]; });
  }

  const Node& add_node(const Column& operations) {
    const Dataflow::Operation& first = flow_.operations[operations.front()];
    std::vector<std::string> operands;
    for (size_t slot = 0; slot < first.operands.size(); ++slot) {
      const bool omitted = first.operands[slot] == no_id;
      operands.push_back(omitted ? "" : name_for(operands_at(operations, slot), decides_shape(*first.node, slot)));
    }
    Node node = flow_.node_with_operands(operations.front(), operands);
    edit_subgraphs(node, forget_hints);
    if (!node.name.empty()) node.name = node_names_.claim(node.name);
    for (std::string& output : node.outputs) {
      if (!output.empty()) output = value_names_.claim(output);
    }
    body_.origins.push_back(operations);
    return body_.graph.nodes.emplace_back(std::move(node));
  }

  std::string name_for(const Column& values, bool needed_constant) {
    const Dataflow::Value& first = flow_.values[values.front()];
    if (const auto inner = body_.inner_names.find(values.front()); inner != body_.inner_names.end())
      return inner->second;
    if (const auto known = parameter_names_.find(values); known != parameter_names_.end() && !needed_constant) {
      return known->second;
    }
    if (stays_inside(values, needed_constant)) return add_constant(first);
    if (!takes_copy(values)) return add_parameter(values);
    const Column producers = map_column(values, [&](Id value) { return flow_.producer(value); });
    if (!copies_.contains(producers)) {
      std::vector<std::string> results = add_node(producers).outputs;
      copies_.emplace(producers, std::move(results));
    }
    return copies_.at(producers)[first.result];
  }

  [[nodiscard]] bool have_same_content(const Column& values) const {
    return is_uniform(values, [&](Id value) { return flow_.values[value].content; });
  }

  /// Equal scalars stay because patterns are matched on them. A short vector of floats is a weight like any other.
  [[nodiscard]] bool stays_inside(const Column& values, bool needed_constant) const {
    const Dataflow::Value& first = flow_.values[values.front()];
    return first.content != no_id && have_same_content(values) &&
           (needed_constant || first.constant->size() <= 1 || !is_float(first.constant->type()));
  }

  /// Whether the body computes the values itself, by a copy of the floating operation that each comes from.
  [[nodiscard]] bool takes_copy(const Column& values) const {
    const auto floats = [&](Id value) { return flow_.producer(value) != flow_.anchored_producer(value); };
    const auto origin = [&](Id value) {
      return std::pair(flow_.operations[flow_.producer(value)].label, flow_.values[value].result);
    };
    if (!std::ranges::all_of(values, floats) || !is_uniform(values, origin)) return false;
    const Column producers = map_column(values, [&](Id value) { return flow_.producer(value); });
    const Dataflow::Operation& first = flow_.operations[producers.front()];
    if (depends_on_member(producers.front())) return true;
    // What all instances share is computed once, outside, unless that would hide a constant or a quantized weight.
    if (is_uniform(values, std::identity())) {
      return first.tiny || (is_standard(*first.node, "DequantizeLinear") && !refers_to_attributes(*first.node));
    }
    // Indices that differ would be arguments, and make each call an instantiation of its own.
    for (size_t slot = 0; slot < first.operands.size(); ++slot) {
      const Tensor* constant = first.operands[slot] == no_id ? nullptr : flow_.values[first.operands[slot]].constant;
      if (constant != nullptr && constant->type() == ElementType::i64 &&
          !have_same_content(operands_at(producers, slot))) {
        return false;
      }
    }
    return true;
  }

  /// For a floating operation of the first instance.
  bool depends_on_member(Id operation) const {
    if (const auto known = depends_.find(operation); known != depends_.end()) return known->second;
    const bool depends = std::ranges::any_of(flow_.operations[operation].operands, [&](Id operand) {
      if (flow_.producer(operand) == no_id) return false;
      const bool floats = flow_.anchored_producer(operand) == no_id;
      return floats ? depends_on_member(flow_.producer(operand)) : body_.inner_names.contains(operand);
    });
    return depends_[operation] = depends;
  }

  std::string add_constant(const Dataflow::Value& value) {
    const auto [entry, added] = constant_names_.try_emplace(value.content);
    if (added) {
      entry->second = value_names_.claim(std::string(value.name));
      body_.graph.initializers.push_back({entry->second, *value.constant});
    }
    return entry->second;
  }

  std::string add_parameter(const Column& values) {
    const auto [entry, added] = parameter_names_.try_emplace(values);
    if (added) {
      entry->second = value_names_.claim(std::string(flow_.values[values.front()].name));
      parameters_.push_back({entry->second, values});
    }
    return entry->second;
  }

  const Dataflow& flow_;
  FunctionBody body_;
  NamePool value_names_;
  NamePool node_names_;
  std::vector<Parameter> parameters_;
  std::map<Column, std::string> parameter_names_;
  std::map<Column, std::vector<std::string>> copies_;
  std::unordered_map<int32_t, std::string> constant_names_;
  mutable std::unordered_map<Id, bool> depends_;
};

}  // namespace

FunctionBody build_body(const Dataflow& flow, const std::vector<std::vector<Id>>& instances,
                        std::span<const Id> leading_inputs) {
  return BodyBuilder(flow).build(instances, leading_inputs);
}

}  // namespace onnxc::frontend
