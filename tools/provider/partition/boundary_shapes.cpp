#include "tools/provider/partition/boundary_shapes.h"

#include <algorithm>
#include <set>

#include "compiler/frontend/import/import.h"
#include "compiler/support/error.h"

namespace onnxc::provider {
namespace {

using frontend::DeclaredType;
using frontend::Dimension;
using frontend::ValueInfo;

class Guesser {
 public:
  Guesser(const frontend::Graph& graph, const std::vector<ClusterModel>& clusters) : types_(declared_types(graph)) {
    for (const ValueInfo& input : graph.inputs) {
      for (const Dimension& dimension : input.type.shape.value_or(std::vector<Dimension>()))
        meaningful_names_.insert(dimension.name);
    }
    for (const frontend::Node& node : graph.nodes) {
      if (!node.inputs.empty() && !node.outputs.empty()) first_inputs_[node.outputs.front()] = node.inputs.front();
    }
    for (const ClusterModel& cluster : clusters) {
      for (const ValueInfo& output : cluster.model.graph.outputs) {
        first_inputs_.erase(output.name);
        types_[output.name] = output.type;
      }
    }
  }

  /// Clusters must come in the order in which they run.
  void improve(ClusterModel& cluster) {
    ClusterModel guessed = cluster;
    for (ValueInfo& input : guessed.model.graph.inputs) input.type = type_of(input.name);
    try {
      learn_shapes(guessed.model.graph, *frontend::import_model(guessed.model), types_);
      cluster = std::move(guessed);
    } catch (const Error&) {
      return;  // The guess does not fit the nodes that follow, or a rank is still unknown.
    }
  }

 private:
  /// Going back through the host's nodes, the first to tell something of an axis decides it.
  [[nodiscard]] DeclaredType type_of(const std::string& name) const {
    DeclaredType type = types_.at(name);
    for (auto step = first_inputs_.find(name); step != first_inputs_.end() && types_.contains(step->second);
         step = first_inputs_.find(step->second)) {
      const auto& earlier = types_.at(step->second).shape;
      if (!type.shape) type.shape = earlier;
      if (!earlier || !type.shape) continue;
      if (earlier->size() != type.shape->size()) break;
      for (size_t axis = 0; axis < earlier->size(); ++axis) {
        Dimension& dimension = (*type.shape)[axis];
        if (!is_meaningful(dimension) && is_meaningful((*earlier)[axis])) dimension = (*earlier)[axis];
      }
    }
    return type;
  }

  /// The host makes up names for the sizes that it cannot infer.
  [[nodiscard]] bool is_meaningful(const Dimension& dimension) const {
    return dimension.size || (frontend::is_named(dimension) && meaningful_names_.contains(dimension.name));
  }

  Types types_;
  std::set<std::string> meaningful_names_;
  /// By the first output of each node.
  std::unordered_map<std::string, std::string> first_inputs_;
};

}  // namespace

Types declared_types(const frontend::Graph& graph) {
  Types types;
  for (const auto* infos : {&graph.inputs, &graph.value_infos}) {
    for (const ValueInfo& info : *infos) types[info.name] = info.type;
  }
  return types;
}

void learn_shapes(const frontend::Graph& cluster, const ir::Module& module, Types& types) {
  // Strings have other shapes inside.
  if (!module.input_bundles.empty() || !module.output_bundles.empty()) return;
  const auto dimension_of = [&](const Dim& size) -> Dimension {
    if (size.is_constant()) return {.size = size.value()};
    for (size_t k = 0; k < cluster.inputs.size(); ++k) {
      const Shape& shape = module.entry->parameters()[k].shape();
      if (const auto axis = std::ranges::find(shape, size); axis != shape.end())
        return cluster.inputs[k].type.shape.value()[axis - shape.begin()];
    }
    return {};
  };
  for (size_t k = 0; k < cluster.outputs.size(); ++k) {
    std::vector<Dimension>& shape = types.at(cluster.outputs[k].name).shape.emplace();
    std::ranges::transform(module.entry->results()[k].shape(), std::back_inserter(shape), dimension_of);
  }
}

void guess_shapes(const frontend::Graph& graph, std::vector<ClusterModel>& clusters) {
  if (std::ranges::all_of(clusters, &ClusterModel::has_checked_inputs)) return;
  Guesser guesser(graph, clusters);
  for (ClusterModel& cluster : clusters) guesser.improve(cluster);
}

}  // namespace onnxc::provider
