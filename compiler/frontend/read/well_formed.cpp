#include "compiler/frontend/read/well_formed.h"

#include <algorithm>

#include "compiler/frontend/dependency_order.h"
#include "compiler/frontend/flat_map.h"
#include "compiler/frontend/function_index.h"
#include "compiler/frontend/names.h"
#include "compiler/frontend/read/limits.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// The values of one graph. Resolves the names in it, and sorts its nodes.
class Scope {
 public:
  Scope(Graph& graph, Scope* outer, NamePool& names) : graph_(graph), outer_(outer), names_(names) {}

  void resolve_and_sort() {
    definitions_.reserve(graph_.inputs.size() + graph_.initializers.size() + graph_.nodes.size());
    define_inputs_and_initializers();
    define_node_outputs();
    needs_.resize(graph_.nodes.size());
    for (current_ = 0; current_ < graph_.nodes.size(); ++current_) resolve_node(graph_.nodes[current_]);
    for (ValueInfo& output : graph_.outputs) {
      if (!resolve(output.name)) fail("nothing defines the output {}", quote(output.name));
    }
    std::erase_if(graph_.value_infos, [&](const ValueInfo& info) { return !definitions_.contains(info.name); });
    for (ValueInfo& info : graph_.value_infos) info.name = definitions_.at(info.name).name;
    sort_nodes();
  }

 private:
  struct Definition {
    std::string name;
    std::optional<size_t> node;
  };

  /// Whether `name` was new to this graph. Either way it becomes the name that the value has from now on.
  bool define(std::string& name, std::optional<size_t> node = std::nullopt) {
    const auto [entry, added] = definitions_.try_emplace(name);
    if (added) entry->second = {names_.claim(name), node};
    name = entry->second.name;
    return added;
  }

  void define_inputs_and_initializers() {
    for (ValueInfo& input : graph_.inputs) {
      if (input.name.empty()) fail("an input has no name");
      if (!define(input.name)) fail("the input {} is listed twice", quote(input.name));
    }
    FlatMap<std::string, size_t> positions;
    std::vector<Initializer> distinct;
    for (Initializer& initializer : graph_.initializers) {
      if (initializer.name.empty()) continue;
      define(initializer.name);
      const auto [entry, added] = positions.try_emplace(initializer.name, distinct.size());
      if (added) {
        distinct.push_back(std::move(initializer));
      } else if (distinct[entry->second].value != initializer.value) {
        fail("two different initializers are named {}", quote(initializer.name));
      }
    }
    graph_.initializers = std::move(distinct);
  }

  void define_node_outputs() {
    for (size_t position = 0; position < graph_.nodes.size(); ++position) {
      Node& node = graph_.nodes[position];
      for (std::string& output : node.outputs) {
        const std::string stored = output;
        if (output.empty() || define(output, position)) continue;
        const std::optional<size_t> other = definitions_.at(stored).node;
        fail("the value {} is defined twice: by {} and by {}", quote(stored),
             other ? describe(graph_.nodes[*other]) : "an input or initializer", describe(node));
      }
    }
  }

  bool resolve(std::string& name) {
    const auto found = definitions_.find(name);
    if (found == definitions_.end()) return outer_ != nullptr && outer_->resolve(name);
    if (found->second.node && current_ < needs_.size()) needs_[current_].push_back(*found->second.node);
    name = found->second.name;
    return true;
  }

  void resolve_node(Node& node) {
    const auto resolve_all = [&] {
      if (node.op_type.empty()) fail("it has no operator");
      for (std::string& input : node.inputs) {
        if (!input.empty() && !resolve(input)) fail("nothing defines its input {}", quote(input));
      }
      edit_subgraphs(node, [&](Graph& subgraph) { Scope(subgraph, this, names_).resolve_and_sort(); });
    };
    with_context([&] { return describe(node); }, resolve_all);
  }

  void sort_nodes() {
    const DependencyOrder sorted = dependency_order(needs_);
    if (!sorted.cycle.empty()) {
      const auto name = [&](size_t position) { return quote(display_name(graph_.nodes[position])); };
      fail("the graph has a cycle, in which each node needs the next: {}", describe_cycle(sorted.cycle, name));
    }
    if (std::ranges::is_sorted(sorted.order)) return;
    std::vector<Node> nodes;
    nodes.reserve(graph_.nodes.size());
    for (const size_t position : sorted.order) nodes.push_back(std::move(graph_.nodes[position]));
    graph_.nodes = std::move(nodes);
  }

  Graph& graph_;
  Scope* outer_;
  NamePool& names_;
  FlatMap<std::string, Definition> definitions_;
  /// For each node, the nodes whose results it or its subgraphs read.
  std::vector<std::vector<size_t>> needs_;
  size_t current_ = 0;
};

void resolve_outermost(Graph& graph) {
  NamePool names;
  Scope(graph, nullptr, names).resolve_and_sort();
}

/// A graph with every call expanded.
struct Expansion {
  int64_t nodes = 0;
  int depth = 0;
};

Expansion checked_expansion(const Graph& graph, const FunctionIndex& index, const std::vector<Expansion>& functions) {
  Expansion total;
  const auto nest = [&](const Expansion& inner) {
    total = {total.nodes + inner.nodes, std::max(total.depth, inner.depth + 1)};
    if (total.depth > max_nesting) {
      fail("calls and subgraphs are nested more than {} deep, which is the limit", max_nesting);
    }
    if (total.nodes > max_expanded_nodes) {
      fail("the model is too large: its calls expand to more than the limit of {} nodes", max_expanded_nodes);
    }
  };
  for (const Node& node : graph.nodes) {
    ++total.nodes;
    if (const auto callee = index.find(node)) nest(functions[*callee]);
    for (const Graph* subgraph : subgraphs(node)) nest(checked_expansion(*subgraph, index, functions));
  }
  return total;
}

void check_calls(const Model& model) {
  const FunctionIndex index(model.functions);
  std::vector<Expansion> expansions(model.functions.size());
  for (const size_t position : callees_first(model)) {
    expansions[position] = checked_expansion(model.functions[position].body, index, expansions);
  }
  checked_expansion(model.graph, index, expansions);
}

/// ONNX Runtime takes its own operators without an import of their domain, so some tools write none.
void import_contrib_domain(Model& model) {
  const std::string domain = "com.microsoft";
  bool used = false;
  const auto note = [&](const Node& node) { used = used || node.domain == domain; };
  for_each_node(model.graph, note);
  for (const Function& function : model.functions) for_each_node(function.body, note);
  if (used && !opset_version(model.opsets, domain)) model.opsets.push_back({domain, 1});
}

}  // namespace

void make_well_formed(Model& model) {
  import_contrib_domain(model);
  resolve_outermost(model.graph);
  for (Function& function : model.functions) {
    const auto resolve = [&] {
      resolve_outermost(function.body);
      Node defaults{.attributes = std::move(function.default_attributes)};
      edit_subgraphs(defaults, resolve_outermost);
      function.default_attributes = std::move(defaults.attributes);
    };
    with_context([&] { return "function " + quote(function.name); }, resolve);
    for (const Opset& opset : model.opsets) {
      if (!opset_version(function.opsets, opset.domain)) function.opsets.push_back(opset);
    }
  }
  if (!model.functions.empty()) check_calls(model);
}

}  // namespace onnxc::frontend
