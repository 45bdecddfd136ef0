#include "tools/provider/partition/partitioner.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "compiler/frontend/import/import.h"
#include "compiler/frontend/import/node_support.h"
#include "compiler/support/error.h"
#include "tools/provider/partition/boundary_shapes.h"
#include "tools/provider/partition/clusters.h"

// Whether a node is supported depends on what is known of its inputs, and the importer knows more of those than the
// host does. So all nodes start out as ours, and each cluster is imported whole. If that fails, or the host could not
// exchange values with the cluster, the node at fault goes to the host and the clusters are found again.

namespace onnxc::provider {
namespace {

using frontend::DeclaredType;
using frontend::Model;
using frontend::Node;
using frontend::ValueInfo;

/// Each costs a bisection of imports. After so many, a cluster that fails goes back whole.
constexpr int most_searches = 64;

struct Refusal {
  std::string reason;
  bool is_warning = true;
};

bool is_tensor(const DeclaredType& type) { return type.kind == DeclaredType::Kind::tensor && type.element_type(); }

/// The model itself if its inputs have ranks, else copies with the ranks that are likely.
std::vector<Model> with_ranks(const ClusterModel& cluster) {
  if (cluster.has_ranks()) return {cluster.model};
  std::vector<Model> guesses;
  for (const size_t rank : {2, 3, 4, 1, 5, 0}) {
    for (ValueInfo& input : guesses.emplace_back(cluster.model).graph.inputs) {
      if (!input.type.shape) input.type.shape.emplace(rank);
    }
  }
  return guesses;
}

/// Why the first `count` nodes cannot be imported; empty if they can.
std::string import_error(Model model, size_t count) {
  if (count < model.graph.nodes.size()) model.graph.outputs.clear();
  model.graph.nodes.resize(count);
  try {
    frontend::import_model(model);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

bool gives_declared_types(const frontend::Graph& graph, const ir::Module& module) {
  const auto is_declared = [](const ValueInfo& output, ir::Value result) {
    const ElementType declared = output.type.element_type().value();
    return declared == result.element() || declared == ElementType::string;
  };
  return std::ranges::equal(graph.outputs, module.entry->results(), is_declared);
}

/// Of a model that cannot be imported.
size_t first_node_at_fault(const Model& model) {
  const auto positions = std::views::iota(size_t{0}, model.graph.nodes.size() - 1);
  const auto is_fine = [&](size_t position) { return import_error(model, position + 1).empty(); };
  return std::ranges::partition_point(positions, is_fine) - positions.begin();
}

class Partitioner {
 public:
  Partitioner(const Model& model, const Circumstances& circumstances, int64_t least_size)
      : model_(model),
        graph_(model.graph),
        circumstances_(circumstances),
        least_size_(least_size),
        finder_(graph_),
        refusals_(graph_.nodes.size()),
        types_(declared_types(graph_)) {
    for (size_t node = 0; node < graph_.nodes.size(); ++node) refusals_[node].reason = graph_.nodes[node].doc;
  }

  Partition run() {
    std::vector<NodeSet> clusters;
    do {
      std::vector<bool> stays_with_host;
      for (const Refusal& refusal : refusals_) stays_with_host.push_back(!refusal.reason.empty());
      clusters = finder_.find(stays_with_host);
    } while (!std::ranges::all_of(clusters, [&](const NodeSet& nodes) { return accepts(nodes); }));
    Partition result{.notes = notes()};
    for (const NodeSet& nodes : clusters) {
      frontend::Graph& graph = result.clusters.emplace_back(extract(nodes)).model.graph;
      for (const Node& node : graph.nodes) {
        for (const std::string& name : node.outputs) {
          if (!name.empty()) graph.value_infos.push_back({name, types_.at(name)});
        }
      }
    }
    return result;
  }

 private:
  /// If not, at least one of the nodes has gone to the host.
  bool accepts(const NodeSet& nodes) {
    if (accepted_.contains(nodes)) return true;
    const ClusterModel cluster = extract(nodes);
    if (!can_exchange_values(nodes, cluster.model.graph) || !imports(nodes, cluster)) return false;
    if (cluster.model.graph.outputs.empty()) return refuse_all(nodes, {"nothing reads its cluster's results", false});
    if (!cluster.is_whole_model && finder_.size(nodes) < least_size_)
      return refuse_all(nodes, {"its cluster is too small to pay; see the option min_cluster_size", false});
    accepted_.insert(nodes);
    return true;
  }

  bool refuse_all(const NodeSet& nodes, const Refusal& refusal) {
    for (const size_t node : nodes) refusals_[node] = refusal;
    return false;
  }

  [[nodiscard]] ClusterModel extract(const NodeSet& nodes) const {
    ClusterModel cluster{.model = {.ir_version = model_.ir_version, .opsets = model_.opsets},
                         .is_whole_model = circumstances_.is_main_graph && nodes.size() == graph_.nodes.size()};
    frontend::Graph& graph = cluster.model.graph;
    const Boundary boundary = finder_.boundary(nodes);
    for (const std::string& name : boundary.inputs) graph.inputs.push_back({name, types_.at(name)});
    for (const std::string& name : boundary.outputs) graph.outputs.push_back({name, types_.at(name)});
    for (const size_t constant : boundary.constants) graph.initializers.push_back(graph_.initializers[constant]);
    for (const size_t node : nodes) graph.nodes.push_back(graph_.nodes[node]);
    const auto is_checked = [&](const ValueInfo& input) {
      // The host lets any shape through for a scalar.
      return input.type.shape && !input.type.shape->empty() &&
             std::ranges::count(graph_.inputs, input.name, &ValueInfo::name) > 0;
    };
    cluster.has_checked_inputs = circumstances_.is_main_graph && std::ranges::all_of(graph.inputs, is_checked);
    return cluster;
  }

  /// By name, why a value cannot enter or leave the cluster.
  [[nodiscard]] std::map<std::string, Refusal> obstacles(const frontend::Graph& cluster) const {
    std::map<std::string, Refusal> found;
    std::set<std::string_view> operands;
    for (const Node& node : cluster.nodes) operands.insert(node.inputs.begin(), node.inputs.end());
    for (const ValueInfo& input : cluster.inputs) {
      if (!circumstances_.passes_captures && !operands.contains(input.name))
        found[input.name] = {"this version of ONNX Runtime would not give a cluster what its subgraphs read", false};
      if (!circumstances_.may_defer && !input.type.shape)
        found[input.name] = {"the rank of an input is not known, which an EPContext model needs"};
    }
    for (const auto* values : {&cluster.inputs, &cluster.outputs}) {
      for (const ValueInfo& value : *values) {
        if (!is_tensor(value.type)) found[value.name] = {"only tensors can enter or leave a cluster", false};
      }
    }
    return found;
  }

  bool can_exchange_values(const NodeSet& nodes, const frontend::Graph& cluster) {
    const std::map<std::string, Refusal> found = obstacles(cluster);
    for (const size_t node : nodes) {
      for (const std::string& name : finder_.reads(node)) {
        const bool enters = found.contains(name) && std::ranges::count(cluster.inputs, name, &ValueInfo::name) > 0;
        if (enters) refusals_[node] = found.at(name);
      }
      for (const std::string& name : graph_.nodes[node].outputs) {
        if (found.contains(name)) refusals_[node] = found.at(name);
      }
    }
    return found.empty();
  }

  bool imports(const NodeSet& nodes, const ClusterModel& cluster) {
    const std::vector<Model> guesses = with_ranks(cluster);
    std::string first_error;
    for (const Model& guess : guesses) {
      try {
        const std::unique_ptr<ir::Module> module = frontend::import_model(guess);
        if (!gives_declared_types(guess.graph, *module))
          return refuse_all(nodes, {"a result of its cluster has another type than ONNX Runtime expects"});
        if (cluster.has_ranks()) learn_shapes(guess.graph, *module, types_);
        return true;
      } catch (const Error& error) {
        if (first_error.empty()) first_error = error.what();
      }
    }
    if (++searches_ > most_searches) return refuse_all(nodes, {"its cluster does not compile: " + first_error});
    // The guess that gets furthest is the likeliest.
    std::vector<size_t> faults;
    std::ranges::transform(guesses, std::back_inserter(faults), first_node_at_fault);
    const auto furthest = std::ranges::max_element(faults);
    refuse(nodes[*furthest], import_error(guesses[furthest - faults.begin()], *furthest + 1));
    refuse_alike(nodes[*furthest]);
    return false;
  }

  void refuse(size_t node, const std::string& error) {
    const std::string context = describe(graph_.nodes[node]) + ": ";
    refusals_[node] = {error.starts_with(context) ? error.substr(context.size()) : error};
  }

  /// Spares a search for each layer of a model. Only the same reason counts, as a node may fail alone and not in place.
  void refuse_alike(size_t refused) {
    for (size_t position = refused + 1; position < graph_.nodes.size(); ++position) {
      const Node& node = graph_.nodes[position];
      if (!refusals_[position].reason.empty() || node.op_type != graph_.nodes[refused].op_type) continue;
      const frontend::Graph alone = extract({position}).model.graph;
      const frontend::NodeSupport support =
          frontend::node_support(node, {model_.opsets, alone.inputs, alone.initializers});
      if (support.verdict == frontend::NodeSupport::Verdict::unsupported &&
          support.reason.ends_with(refusals_[refused].reason)) {
        refusals_[position] = refusals_[refused];
      }
    }
  }

  /// One for each operator and reason.
  [[nodiscard]] std::vector<Note> notes() const {
    std::map<std::pair<std::string, std::string>, NodeSet> groups;
    for (size_t node = 0; node < refusals_.size(); ++node) {
      const std::string& reason = refusals_[node].reason;
      if (!reason.empty() && reason != taken_by_another) groups[{graph_.nodes[node].op_type, reason}].push_back(node);
    }
    std::vector<Note> result;
    for (const auto& [key, nodes] : groups) {
      const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
      result.push_back(
          {refusals_[nodes[0]].is_warning,
           fmt::format("ONNX Runtime keeps {}{}: {}", describe(graph_.nodes[nodes[0]]), others, key.second)});
    }
    return result;
  }

  const Model& model_;
  const frontend::Graph& graph_;
  const Circumstances circumstances_;
  const int64_t least_size_;
  const ClusterFinder finder_;
  /// The reason is empty while a node is ours.
  std::vector<Refusal> refusals_;
  Types types_;
  std::set<NodeSet> accepted_;
  int searches_ = 0;
};

}  // namespace

bool ClusterModel::has_ranks() const {
  return std::ranges::all_of(model.graph.inputs, [](const ValueInfo& input) { return input.type.shape.has_value(); });
}

Partition partition(const Model& model, const Circumstances& circumstances, int64_t least_size) {
  return Partitioner(model, circumstances, least_size).run();
}

}  // namespace onnxc::provider
