#include "compiler/frontend/repeats/outliner.h"

#include <algorithm>

#include "compiler/frontend/dependency_order.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/function_body.h"
#include "compiler/frontend/repeats/scopes.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// The nodes of the new graph are *items*: first one for each operation, whether it stays or not, then the calls.
class Outliner {
 public:
  Outliner(const Dataflow& flow, const std::vector<Group>& groups)
      : flow_(flow), groups_(groups), used_(flow.values.size()), emitted_(flow.values.size()) {
    for (size_t operation = 0; operation < flow.operations.size(); ++operation) item_of_.push_back(operation);
    for (size_t group = 0; group < groups.size(); ++group) {
      bodies_.push_back(build_body(flow, groups[group].instances, groups[group].leading_inputs));
      for (size_t instance = 0; instance < groups[group].instances.size(); ++instance) add_call(group, instance);
    }
  }

  Outlined run(const std::vector<Opset>& opsets, NamePool& function_names) {
    const std::vector<size_t> order = order_items();
    for (const Id output : flow_.outputs) used_[output] = true;
    for (const size_t item : order) {
      for (const Id operand : operands(item)) {
        if (operand != no_id) used_[operand] = true;
      }
      if (!is_call(item)) node_names_.claim(flow_.operations[item].node->name);
    }
    Outlined result;
    for (size_t group = 0, first_call = 0; group < groups_.size(); first_call += groups_[group++].instances.size()) {
      result.functions.push_back(make_function(group, first_call, function_names));
      result.functions.back().opsets = opsets;
    }
    result.graph = make_graph(order, result.functions);
    return result;
  }

 private:
  struct Call {
    size_t group;
    size_t instance;
    std::vector<Id> arguments;
    std::vector<Id> results;
    Scope scope;
  };

  [[nodiscard]] bool is_call(size_t item) const { return item >= flow_.operations.size(); }
  [[nodiscard]] const Call& call_at(size_t item) const { return calls_[item - flow_.operations.size()]; }
  [[nodiscard]] const std::vector<Id>& operands(size_t item) const {
    return is_call(item) ? call_at(item).arguments : flow_.operations[item].operands;
  }
  [[nodiscard]] std::string name_of(Id value) const {
    return value == no_id ? "" : std::string(flow_.values[value].name);
  }

  void add_call(size_t group, size_t instance) {
    Call call{.group = group, .instance = instance};
    for (const Column& arguments : bodies_[group].arguments) call.arguments.push_back(arguments[instance]);
    std::vector<const Node*> nodes;
    for (const Id member : groups_[group].instances[instance]) {
      item_of_[member] = flow_.operations.size() + calls_.size();
      nodes.push_back(flow_.operations[member].node);
    }
    call.scope = common_scope(nodes);
    calls_.push_back(std::move(call));
  }

  /// The items that are still needed, as near to the order of the file as the calls allow.
  [[nodiscard]] std::vector<size_t> order_items() const {
    const auto add_item = [&](std::vector<size_t>& items, Id value) {
      if (flow_.producer(value) != no_id) items.push_back(item_of_[flow_.producer(value)]);
    };
    std::vector<std::vector<size_t>> needs(flow_.operations.size() + calls_.size());
    std::vector<size_t> roots;
    for (size_t item = 0; item < needs.size(); ++item) {
      if (!is_call(item) && !flow_.operations[item].floating) roots.push_back(item_of_[item]);
      if (!is_call(item) && item_of_[item] != item) continue;
      for (const Id operand : operands(item)) add_item(needs[item], operand);
    }
    for (const Id output : flow_.outputs) add_item(roots, output);
    DependencyOrder sorted = dependency_order(needs, roots);
    if (!sorted.cycle.empty()) fail_with_cycle(std::move(sorted.cycle));
    return std::move(sorted.order);
  }

  [[noreturn]] void fail_with_cycle(std::vector<size_t> cycle) const {
    std::ranges::rotate(cycle, std::ranges::find_if(cycle, [&](size_t item) { return is_call(item); }));
    const auto edge = [&](size_t from, size_t to) {
      return quote(name_of(*std::ranges::find_if(operands(to), [&](Id value) {
        return flow_.producer(value) != no_id && item_of_[flow_.producer(value)] == from;
      })));
    };
    const auto describe_item = [&](size_t item) {
      if (!is_call(item)) return describe(*flow_.operations[item].node);
      const Call& call = call_at(item);
      return "the region that starts at " +
             describe(*flow_.operations[groups_[call.group].instances[call.instance][0]].node);
    };
    fail("{} cannot be a function: the edge {} leaves it for {}, and that path comes back as {}",
         describe_item(cycle.front()), edge(cycle.front(), cycle.back()), describe_item(cycle.back()),
         edge(cycle[1 % cycle.size()], cycle.front()));
  }

  /// An output for each result that is read outside any one of the instances.
  void add_outputs(size_t group, std::span<Call> calls) {
    const Group& plan = groups_[group];
    const auto add = [&](const Column& values) {
      bodies_[group].graph.outputs.push_back({.name = bodies_[group].inner_names.at(values.front())});
      for (size_t i = 0; i < calls.size(); ++i) calls[i].results.push_back(values[i]);
    };
    for (const Id output : plan.leading_outputs) add({output});
    Column values(calls.size());
    // Backwards, so that the block's main result comes first.
    for (size_t member = plan.instances.front().size(); member-- > 0;) {
      for (size_t result = 0; result < flow_.operations[plan.instances.front()[member]].results.size(); ++result) {
        for (size_t i = 0; i < calls.size(); ++i)
          values[i] = flow_.operations[plan.instances[i][member]].results[result];
        if (values.front() == no_id || std::ranges::count(plan.leading_outputs, values.front()) > 0) continue;
        if (std::ranges::any_of(values, [&](Id value) { return used_[value]; })) add(values);
      }
    }
  }

  Function make_function(size_t group, size_t first_call, NamePool& function_names) {
    const std::span<Call> calls = std::span(calls_).subspan(first_call, groups_[group].instances.size());
    add_outputs(group, calls);
    std::string name = groups_[group].name;
    if (name.empty()) {
      name = function_name(calls.back().scope);
      const bool part_of_scope = calls.size() > 1 && calls.back().scope == calls[calls.size() - 2].scope;
      if (name.empty() || part_of_scope) name += name.empty() ? "Block" : "_block";
    }
    return {.domain = std::string(outlined_domain),
            .name = function_names.claim(name),
            .body = std::move(bodies_[group].graph)};
  }

  Node make_call(const Call& call, const Function& function) {
    Node node{.op_type = function.name, .domain = function.domain};
    const std::string scope = call.scope.path.empty() ? "" : std::string(call.scope.path) + "/";
    node.name = node_names_.claim(fmt::format("{}{}_{}", scope, function.name, call.instance));
    for (const Id argument : call.arguments) node.inputs.push_back(name_of(argument));
    for (const Id result : call.results) node.outputs.push_back(name_of(result));
    for (const Column& origins : bodies_[call.group].origins) {
      const Node& replaced = *flow_.operations[origins[call.instance]].node;
      if (replaced.replaced_nodes.empty()) node.replaced_nodes.push_back(display_name(replaced));
      node.replaced_nodes.insert(node.replaced_nodes.end(), replaced.replaced_nodes.begin(),
                                 replaced.replaced_nodes.end());
    }
    return node;
  }

  void add_constant_nodes(const std::vector<Id>& values, Graph& graph) {
    for (const Id value : values) {
      if (value == no_id || flow_.values[value].constant_node == nullptr || emitted_[value]) continue;
      emitted_[value] = true;
      graph.nodes.push_back(*flow_.values[value].constant_node);
    }
  }

  Graph make_graph(const std::vector<size_t>& order, const std::vector<Function>& functions) {
    const Graph& old = flow_.graph;
    Graph graph{
        .name = old.name, .inputs = old.inputs, .outputs = old.outputs, .doc = old.doc, .metadata = old.metadata};
    graph.nodes.reserve(order.size());
    for (const size_t item : order) {
      add_constant_nodes(operands(item), graph);
      if (is_call(item)) {
        graph.nodes.push_back(make_call(call_at(item), functions[call_at(item).group]));
        continue;
      }
      std::vector<std::string> names;
      for (const Id operand : operands(item)) names.push_back(name_of(operand));
      graph.nodes.push_back(flow_.node_with_operands(static_cast<Id>(item), names));
    }
    add_constant_nodes(flow_.outputs, graph);
    for (const ValueInfo& input : old.inputs) used_[flow_.by_name.at(input.name)] = true;
    const auto keep_if_used = [&](const Initializer& initializer) {
      if (used_[flow_.by_name.at(initializer.name)]) graph.initializers.push_back(initializer);
    };
    std::ranges::for_each(old.initializers, keep_if_used);
    std::ranges::for_each(flow_.hoisted, keep_if_used);
    std::ranges::copy_if(old.value_infos, std::back_inserter(graph.value_infos), [&](const ValueInfo& info) {
      const auto found = flow_.by_name.find(info.name);
      return found != flow_.by_name.end() && used_[found->second] && flow_.values[found->second].name == info.name;
    });
    return graph;
  }

  const Dataflow& flow_;
  const std::vector<Group>& groups_;
  std::vector<FunctionBody> bodies_;
  std::vector<Call> calls_;
  /// For each operation, the item that holds it.
  std::vector<size_t> item_of_;
  /// For each value, whether the new graph reads it.
  std::vector<bool> used_;
  std::vector<bool> emitted_;
  NamePool node_names_;
};

}  // namespace

Outlined outline(const Dataflow& flow, const std::vector<Group>& groups, const std::vector<Opset>& opsets,
                 NamePool& function_names) {
  return Outliner(flow, groups).run(opsets, function_names);
}

NamePool outlined_function_names(const Model& model) {
  NamePool names;
  for (const Function& function : model.functions) {
    if (function.domain == outlined_domain) names.claim(function.name);
  }
  return names;
}

void import_outlined_domain(std::vector<Opset>& opsets) {
  if (!opset_version(opsets, outlined_domain)) opsets.push_back({std::string(outlined_domain), 1});
}

}  // namespace onnxc::frontend
