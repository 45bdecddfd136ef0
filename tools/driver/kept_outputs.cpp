#include "tools/driver/kept_outputs.h"

#include <algorithm>
#include <set>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/driver/staged_model.h"

namespace onnxc::driver {
namespace {

using frontend::ValueInfo;

/// An operator that is not supported does no harm in a part that is dropped.
void drop_unneeded_nodes(frontend::Graph& graph) {
  std::set<std::string> needed;
  for (const ValueInfo& output : graph.outputs) needed.insert(output.name);
  const auto is_unneeded = [&](const frontend::Node& node) {
    return std::ranges::none_of(node.outputs, [&](const auto& name) { return !name.empty() && needed.contains(name); });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_unneeded(*node)) continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    for (std::string& name : frontend::captured_names(*node)) needed.insert(std::move(name));
  }
  std::erase_if(graph.nodes, is_unneeded);
}

}  // namespace

void keep_outputs(frontend::Graph& graph, const CompileOptions& options) {
  std::vector<std::string> names = options.outputs.names;
  if (names.empty()) return;
  for (const frontend::StatePair& pair : find_state_pairs(graph, options)) names.push_back(pair.output);
  std::vector<ValueInfo> kept;
  for (const std::string& name : names) {
    const auto output = std::ranges::find(graph.outputs, name, &ValueInfo::name);
    if (output == graph.outputs.end()) {
      throw UserError(fmt::format("--outputs: there is no output {}", quote(name)),
                      "the outputs are " + join(graph.outputs, ", ", [](const auto& one) { return quote(one.name); }));
    }
    if (std::ranges::count(kept, name, &ValueInfo::name) == 0) kept.push_back(*output);
  }
  graph.outputs = std::move(kept);
  drop_unneeded_nodes(graph);
}

}  // namespace onnxc::driver
