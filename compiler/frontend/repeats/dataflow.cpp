#include "compiler/frontend/repeats/dataflow.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/frontend/names.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/operator_traits.h"
#include "compiler/frontend/repeats/structure_keys.h"
#include "compiler/support/hash.h"

namespace onnxc::frontend {
namespace {

/// Enough for the sizes of a Split with one output for each position or expert.
constexpr int64_t max_small_indices = 1024;
/// Enough for the scales and the region of a Resize.
constexpr int64_t max_small_elements = 10;
/// Exporters' longest chains of shape arithmetic are about 30 nodes. The limit bounds the recursion through them.
constexpr int max_floating_depth = 64;

bool is_index_list(const Tensor& tensor) {
  return tensor.type() == ElementType::i64 && tensor.shape().size() <= 1 && tensor.size() <= max_small_indices;
}

void hoist_weights(Graph& subgraph, std::deque<Initializer>& hoisted) {
  const auto take = [&](const std::string& name, const Tensor& tensor) {
    const bool stays = is_index_list(tensor) || std::ranges::count(subgraph.inputs, name, &ValueInfo::name) > 0 ||
                       std::ranges::count(subgraph.outputs, name, &ValueInfo::name) > 0;
    if (!stays) hoisted.push_back({name, tensor});
    return !stays;
  };
  std::erase_if(subgraph.initializers, [&](const Initializer& weight) { return take(weight.name, weight.value); });
  std::erase_if(subgraph.nodes, [&](const Node& node) {
    const std::optional<Tensor> constant = constant_value(node);
    return constant && present_count(node.outputs) == 1 && take(node.outputs.front(), *constant);
  });
  for (Node& node : subgraph.nodes) edit_subgraphs(node, [&](Graph& inner) { hoist_weights(inner, hoisted); });
}

/// The key of a subgraph leaves out the nodes that its outputs do not need, and so what only they capture.
void drop_unneeded_nodes(Graph& subgraph) {
  std::unordered_set<std::string> needed;
  for (const ValueInfo& output : subgraph.outputs) needed.insert(output.name);
  std::vector<Node> kept;
  for (auto node = subgraph.nodes.rbegin(); node != subgraph.nodes.rend(); ++node) {
    const auto is_needed = [&](const std::string& name) { return !name.empty() && needed.contains(name); };
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    edit_subgraphs(*node, drop_unneeded_nodes);
    needed.insert(node->inputs.begin(), node->inputs.end());
    for (std::string& name : captured_names(*node)) needed.insert(std::move(name));
    kept.push_back(std::move(*node));
  }
  subgraph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

}  // namespace

class DataflowBuilder {
 public:
  DataflowBuilder(Dataflow& flow, const FunctionIndex& functions, const DataflowOptions& options)
      : flow_(flow), functions_(functions), options_(options) {}

  void build() {
    const Graph& graph = flow_.graph;
    flow_.by_name.reserve(graph.nodes.size() + graph.initializers.size() + graph.inputs.size());
    flow_.values.reserve(graph.nodes.size() + graph.initializers.size() + graph.inputs.size());
    flow_.operations.reserve(graph.nodes.size());
    expressions_.reserve(graph.nodes.size());
    for (const ValueInfo& output : graph.outputs) output_names_.insert(output.name);
    for (const ValueInfo& input : graph.inputs) add_value(input.name);
    for (const Initializer& initializer : graph.initializers) add_initializer(initializer);
    for (const Node& node : graph.nodes) add_node(node);
    for (const ValueInfo& output : graph.outputs) {
      const auto copy = output_copies_.find(output.name);
      flow_.outputs.push_back(copy != output_copies_.end() ? copy->second : find(output.name));
    }
    keep_needed_operations();
  }

 private:
  using Operation = Dataflow::Operation;

  Id add_value(std::string_view name) {
    flow_.values.push_back({.name = name});
    return flow_.by_name[name] = static_cast<Id>(flow_.values.size() - 1);
  }

  void make_constant(Id value, const Tensor& tensor) {
    flow_.values[value].constant = &tensor;
    if (tensor.size() <= max_small_elements || is_index_list(tensor)) {
      flow_.values[value].content = keys_.tensor_number(tensor);
    }
  }

  void add_initializer(const Initializer& initializer) {
    const auto input = flow_.by_name.find(initializer.name);
    if (input == flow_.by_name.end()) return make_constant(add_value(initializer.name), initializer.value);
    make_constant(input->second, initializer.value);
    if (options_.overridable_initializers) flow_.values[input->second].content = no_id;
  }

  /// A name that this graph does not define belongs to an enclosing one.
  Id find(const std::string& name) {
    if (name.empty()) return no_id;
    if (const auto found = flow_.by_name.find(name); found != flow_.by_name.end()) return found->second;
    const Id value = add_value(flow_.outer_names_.emplace_back(name));
    if (options_.outer_constants != nullptr) {
      const auto outer = options_.outer_constants->find(name);
      if (outer != options_.outer_constants->end()) make_constant(value, outer->second);
    }
    return value;
  }

  void add_node(const Node& node) {
    const bool is_call = functions_.find(node).has_value();
    const bool plain = !is_call && node.outputs.size() == 1 && !node.outputs.front().empty();
    if (std::optional<Tensor> constant = plain ? constant_value(node) : std::nullopt) {
      const Id value = add_value(node.outputs.front());
      flow_.values[value].constant_node = &node;
      return make_constant(value, flow_.node_constants_.emplace_back(*std::move(constant)));
    }
    if (plain && is_standard(node, "Identity") && present_count(node.inputs) == 1) return add_identity(node);
    Operation operation = make_operation(subgraphs(node).empty() ? node : with_plain_subgraphs(node));
    if (!is_call && !options_.literal) {
      decide_floating(operation);
      if (merge_with_earlier(operation)) return;
    }
    append(std::move(operation));
  }

  /// An Identity that names an output has to stay, but floats so that it does not set one instance apart.
  void add_identity(const Node& node) {
    const std::string& name = node.outputs.front();
    const Id source = find(node.inputs.front());
    if (output_names_.contains(name)) {
      Operation copy = make_operation(node);
      copy.floating = true;
      append(std::move(copy));
      output_copies_[name] = flow_.by_name.at(name);
    }
    flow_.by_name[name] = source;
  }

  const Node& with_plain_subgraphs(const Node& node) {
    Node& edited = flow_.edited_nodes_.emplace_back(node);
    const size_t before = flow_.hoisted.size();
    edit_subgraphs(edited, [&](Graph& subgraph) {
      drop_unneeded_nodes(subgraph);
      hoist_weights(subgraph, flow_.hoisted);
    });
    for (size_t i = before; i < flow_.hoisted.size(); ++i) add_initializer(flow_.hoisted[i]);
    return edited;
  }

  Operation make_operation(const Node& node) {
    Operation operation{.node = &node, .is_call = node.domain == outlined_domain || functions_.find(node)};
    operation.exemplar = node.domain.empty() ? exemplars_.try_emplace(node.op_type, &node).first->second : &node;
    operation.commutative = !operation.is_call && is_commutative(node);
    std::string key = keys_.node_key(node, operation.captures);
    operation.hash = hash_text(key);
    // Such a node means something only in the function where it stands.
    if (refers_to_attributes(node)) key += std::to_string(flow_.operations.size());
    operation.label = labels_.try_emplace(std::move(key), static_cast<int32_t>(labels_.size())).first->second;
    for (size_t i = 0; i < present_count(node.inputs); ++i) operation.operands.push_back(find(node.inputs[i]));
    for (const std::string& capture : operation.captures) operation.operands.push_back(find(capture));
    return operation;
  }

  void decide_floating(Operation& operation) const {
    bool fixed = true;
    bool tiny = true;
    for (const Id operand : operation.operands) {
      if (operand == no_id) continue;
      const Dataflow::Value& value = flow_.values[operand];
      const Operation* producer = value.producer == no_id ? nullptr : &flow_.operations[value.producer];
      fixed = fixed && (value.constant != nullptr || (producer != nullptr && producer->floating));
      tiny = tiny && (value.content != no_id || (producer != nullptr && producer->tiny));
    }
    const Node& node = *operation.node;
    operation.floating =
        (reads_only_shape(node) || (fixed && is_bookkeeping(node))) && floating_depth(operation) <= max_floating_depth;
    operation.tiny = operation.floating && tiny && !can_grow(node) && !refers_to_attributes(node);
  }

  [[nodiscard]] int floating_depth(const Operation& operation) const {
    int depth = 0;
    for (const Id operand : operation.operands) {
      if (flow_.producer(operand) != no_id) depth = std::max(depth, floating_depths_[flow_.producer(operand)]);
    }
    return depth + 1;
  }

  /// Whether an earlier operation computes the same, and now stands for this one.
  bool merge_with_earlier(const Operation& operation) {
    const Node& node = *operation.node;
    // Each reader keeps its own DequantizeLinear, as quantized kernels are matched on the pair.
    if (!is_repeatable(node) || is_standard(node, "DequantizeLinear")) return false;
    std::u32string expression(1, static_cast<char32_t>(operation.label));
    for (const Id operand : operation.operands) {
      const int32_t content = operand == no_id ? no_id : flow_.values[operand].content;
      expression += static_cast<char32_t>(content == no_id ? operand : no_id - 1 - content);
    }
    if (operation.commutative && expression[1] > expression[2]) std::swap(expression[1], expression[2]);
    const auto [earlier, added] = expressions_.try_emplace(std::move(expression), flow_.operations.size());
    const auto is_output = [&](const std::string& name) { return output_names_.contains(name); };
    if (added || std::ranges::any_of(node.outputs, is_output)) return false;
    const std::vector<Id>& results = flow_.operations[earlier->second].results;
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] != no_id) flow_.by_name[node.outputs[i]] = results[i];
    }
    return true;
  }

  void append(Operation operation) {
    for (const std::string& name : operation.node->outputs) {
      const Id value = name.empty() ? no_id : add_value(name);
      if (value != no_id) {
        flow_.values[value].producer = static_cast<Id>(flow_.operations.size());
        flow_.values[value].result = static_cast<int32_t>(operation.results.size());
      }
      operation.results.push_back(value);
    }
    floating_depths_.push_back(operation.floating ? floating_depth(operation) : 0);
    flow_.operations.push_back(std::move(operation));
  }

  [[nodiscard]] std::vector<bool> needed_operations() const {
    std::vector<bool> needed(flow_.operations.size());
    const auto need = [&](Id value) {
      if (flow_.producer(value) != no_id) needed[flow_.producer(value)] = true;
    };
    std::ranges::for_each(flow_.outputs, need);
    for (size_t i = needed.size(); i-- > 0;) {
      if (needed[i]) std::ranges::for_each(flow_.operations[i].operands, need);
    }
    return needed;
  }

  void keep_needed_operations() {
    const std::vector<bool> needed = needed_operations();
    Id kept = 0;
    for (size_t i = 0; i < needed.size(); ++i) {
      for (const Id result : flow_.operations[i].results) {
        if (result != no_id) flow_.values[result].producer = needed[i] ? kept : no_id;
      }
      if (!needed[i]) continue;
      for (const Id operand : flow_.operations[i].operands) {
        if (operand == no_id) continue;
        std::vector<Id>& users = flow_.values[operand].users;
        if (users.empty() || users.back() != kept) users.push_back(kept);
      }
      if (kept != static_cast<Id>(i)) flow_.operations[kept] = std::move(flow_.operations[i]);
      ++kept;
    }
    flow_.operations.resize(kept);
  }

  Dataflow& flow_;
  const FunctionIndex& functions_;
  const DataflowOptions& options_;
  StructureKeys keys_;
  FlatMap<std::string, int32_t> labels_;
  FlatMap<std::u32string, size_t> expressions_;
  std::unordered_set<std::string_view> output_names_;
  FlatMap<std::string_view, const Node*> exemplars_;
  std::unordered_map<std::string_view, Id> output_copies_;
  std::vector<int> floating_depths_;
};

Dataflow::Dataflow(const Graph& source, const FunctionIndex& functions, const DataflowOptions& options)
    : graph(source) {
  DataflowBuilder(*this, functions, options).build();
}

Node Dataflow::node_with_operands(Id operation, std::span<const std::string> names) const {
  const std::vector<std::string>& captures = operations[operation].captures;
  Node node = *operations[operation].node;
  const size_t inputs = names.size() - captures.size();
  std::ranges::copy(names.first(inputs), node.inputs.begin());
  if (operations[operation].swapped) std::swap(node.inputs[0], node.inputs[1]);
  std::unordered_map<std::string_view, std::string_view> renamed;
  for (size_t i = 0; i < captures.size(); ++i) {
    if (captures[i] != names[inputs + i]) renamed.emplace(captures[i], names[inputs + i]);
  }
  const auto rename = [&](std::string& name) {
    if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  };
  if (!renamed.empty()) edit_subgraphs(node, [&](Graph& subgraph) { rename_values(subgraph, rename); });
  return node;
}

}  // namespace onnxc::frontend
