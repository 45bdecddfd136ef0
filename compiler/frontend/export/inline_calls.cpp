#include "compiler/frontend/export/inline_calls.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/names.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/support/error.h"

namespace onnxc::frontend {
namespace {

/// The call's value for an attribute, or the default, or null.
const AttributeValue* bound_value(const std::string& name, const Node& call, const Function& function) {
  if (const AttributeValue* given = call.attribute(name)) return given;
  const auto fallback = std::ranges::find(function.default_attributes, name, &Attribute::name);
  return fallback == function.default_attributes.end() ? nullptr : &fallback->value;
}

class Inliner {
 public:
  Inliner(Model& model, const std::function<bool(const Function&)>& chosen)
      : model_(model), index_(model.functions), value_names_(model.graph) {
    for (const Function& function : model.functions) inlined_.push_back(chosen(function) && shares_opsets(function));
    for_each_node(model.graph, [&](const Node& node) {
      if (!is_inlined(node)) node_names_.claim(node.name);
    });
  }

  void expand(Graph& graph) {
    for (Node& node : std::exchange(graph.nodes, {})) add(std::move(node), graph);
  }

 private:
  [[nodiscard]] bool shares_opsets(const Function& function) const {
    bool same = true;
    for_each_node(function.body, [&](const Node& node) {
      const auto outer = opset_version(model_.opsets, node.domain);
      same = same && (index_.find(node) || !outer || outer == opset_version(function.opsets, node.domain));
    });
    return same;
  }

  [[nodiscard]] bool is_inlined(const Node& node) const {
    const auto callee = index_.find(node);
    return callee && inlined_[*callee];
  }

  void add(Node node, Graph& graph) {
    if (!is_inlined(node)) {
      edit_subgraphs(node, [&](Graph& subgraph) { expand(subgraph); });
      return graph.nodes.push_back(std::move(node));
    }
    const Function& function = model_.functions[*index_.find(node)];
    for (const Opset& opset : function.opsets) {
      if (!opset_version(model_.opsets, opset.domain)) model_.opsets.push_back(opset);
    }
    Graph body = with_context([&] { return describe(node); }, [&] { return bound_body(node, function); });
    for (Initializer& initializer : body.initializers) graph.initializers.push_back(std::move(initializer));
    for (Node& inner : body.nodes) add(std::move(inner), graph);
  }

  /// The function's body in the caller's names.
  Graph bound_body(const Node& call, const Function& function) {
    Graph body = function.body;
    if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
      fail("it has more inputs or outputs than its function");
    }
    std::unordered_map<std::string, std::string> names;
    for (size_t i = 0; i < body.inputs.size(); ++i)
      names[body.inputs[i].name] = i < call.inputs.size() ? call.inputs[i] : "";
    std::vector<size_t> copied_outputs;
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      if (!call.outputs[i].empty() && !names.try_emplace(body.outputs[i].name, call.outputs[i]).second) {
        copied_outputs.push_back(i);
      }
    }
    const std::string prefix = (call.name.empty() ? function.name : call.name) + "/";
    rename_definitions(body, short_prefix(prefix), std::move(names));
    // Only now, because a graph that the call passes reads the caller's names.
    for (Node& node : body.nodes) bind_attributes(node, call, function);
    name_nodes(body, call, prefix);
    for (const size_t i : copied_outputs) {
      body.nodes.push_back({.op_type = "Identity", .inputs = {body.outputs[i].name}, .outputs = {call.outputs[i]}});
    }
    return body;
  }

  /// Gives new names to the values that `graph` defines, but for those that `names` has already.
  void rename_definitions(Graph& graph, const std::string& prefix, std::unordered_map<std::string, std::string> names) {
    for_each_definition(graph, [&](const std::string& name) {
      if (!names.contains(name)) names.emplace(name, value_names_.claim(prefix + name));
    });
    rename_values(graph, [&](std::string& name) {
      if (const auto found = names.find(name); found != names.end()) name = found->second;
    });
  }

  /// Resolves attribute references. An attribute whose reference has no value is dropped.
  void bind_attributes(Node& node, const Node& call, const Function& function) {
    edit_subgraphs(node, [&](Graph& subgraph) {
      for (Node& inner : subgraph.nodes) bind_attributes(inner, call, function);
    });
    for (Attribute& attribute : std::exchange(node.attributes, {})) {
      const auto* reference = std::get_if<AttributeReference>(&attribute.value);
      if (reference == nullptr) {
        node.attributes.push_back(std::move(attribute));
      } else if (const AttributeValue* value = bound_value(reference->name, call, function)) {
        Node holder{.attributes = {{attribute.name, *value}}};
        edit_subgraphs(holder, [&](Graph& passed) { rename_definitions(passed, "", {}); });
        node.attributes.push_back(std::move(holder.attributes.front()));
      }
    }
  }

  /// Names would otherwise grow with each level of calls.
  static std::string short_prefix(const std::string& prefix) {
    constexpr size_t max_prefix = 120;
    return prefix.size() <= max_prefix ? prefix : "";
  }

  void name_nodes(Graph& body, const Node& call, const std::string& prefix) {
    const auto is_recorded = [](const Node& node) { return !constant_value(node); };
    const auto is_outlined_call = [](const Node& node) { return node.domain == outlined_domain; };
    // Outlining inside the body has reordered it since the call made its record.
    const bool restore = std::ranges::count_if(body.nodes, is_recorded) == std::ssize(call.replaced_nodes) &&
                         std::ranges::none_of(body.nodes, is_outlined_call);
    auto recorded = call.replaced_nodes.begin();
    for (Node& node : body.nodes) {
      if (restore && is_recorded(node)) {
        node.name = node.name.empty() ? "" : node_names_.claim(*recorded);
        ++recorded;
      } else if (!node.name.empty()) {
        node.name = node_names_.claim(short_prefix(prefix) + node.name);
      }
      // Both describe the instance that the body was made from.
      if (is_outlined_call(call)) {
        node.metadata.clear();
        node.replaced_nodes.clear();
      }
    }
  }

  Model& model_;
  FunctionIndex index_;
  std::vector<bool> inlined_;
  NamePool value_names_;
  NamePool node_names_;
};

void drop_uncalled_functions(Model& model) {
  std::vector<bool> called(model.functions.size());
  for (const Block& block : list_blocks(model)) called[block.function] = true;
  std::vector<Function> kept;
  for (size_t position = 0; position < called.size(); ++position) {
    if (called[position]) kept.push_back(std::move(model.functions[position]));
  }
  model.functions = std::move(kept);
  if (std::ranges::count(model.functions, outlined_domain, &Function::domain) == 0) {
    std::erase_if(model.opsets, [](const Opset& opset) { return opset.domain == outlined_domain; });
  }
}

}  // namespace

void inline_calls(Model& model, const std::function<bool(const Function&)>& chosen) {
  Inliner(model, chosen).expand(model.graph);
  drop_uncalled_functions(model);
}

void inline_calls(Model& model) {
  inline_calls(model, [](const Function& /*function*/) { return true; });
}

}  // namespace onnxc::frontend
