#include "compiler/frontend/repeats/find_repeats.h"

#include <algorithm>
#include <map>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/repeats/block_search.h"
#include "compiler/frontend/repeats/merge_functions.h"
#include "compiler/frontend/repeats/near_misses.h"
#include "compiler/frontend/repeats/outliner.h"
#include "compiler/frontend/repeats/random_nodes.h"

namespace onnxc::frontend {
namespace {

/// No smaller graph can hold a repeat that is worth outlining.
constexpr size_t min_searched_nodes = 9;

/// Where a graph stands.
struct Setting {
  std::vector<Opset>& opsets;
  bool in_function = false;
  /// The constants of the graphs around it. Names are defined once, so one map serves all levels.
  Constants outer_constants;
};

class RepeatFinder {
 public:
  RepeatFinder(Model& model, const RepeatOptions& options)
      : model_(model), options_(options), index_(model.functions), function_names_(outlined_function_names(model)) {}

  /// Searches the main graph and every function, those that it makes included.
  void search_model(std::map<std::string, std::vector<NearMiss>>& near_misses) {
    near_misses_ = &near_misses;
    Setting main{.opsets = model_.opsets};
    search(model_.graph, main);
    for (size_t position = 0;; ++position) {
      std::ranges::move(made_, std::back_inserter(model_.functions));
      made_.clear();
      if (position == model_.functions.size()) break;
      Setting inner{.opsets = model_.functions[position].opsets, .in_function = true};
      search(model_.functions[position].body, inner);
    }
  }

 private:
  void search(Graph& graph, Setting& setting) {
    while (graph.nodes.size() >= min_searched_nodes && outline_once(graph, setting)) {
    }
    if (std::ranges::all_of(graph.nodes, [](const Node& node) { return subgraphs(node).empty(); })) return;
    note_constants(graph, setting.outer_constants);
    for (Node& node : graph.nodes) edit_subgraphs(node, [&](Graph& subgraph) { search(subgraph, setting); });
  }

  [[nodiscard]] bool keeps_defaults() const {
    return options_.keep_overridable_initializers && model_.ir_version >= first_ir_with_defaults;
  }

  void note_constants(const Graph& graph, Constants& constants) const {
    for (const Initializer& initializer : graph.initializers) constants.emplace(initializer.name, initializer.value);
    for (const Node& node : graph.nodes) {
      const std::optional<Tensor> constant = index_.find(node) ? std::nullopt : constant_value(node);
      if (constant && node.outputs.size() == 1) constants.emplace(node.outputs.front(), *constant);
    }
    if (!keeps_defaults() && &graph == &model_.graph) return;
    for (const ValueInfo& input : graph.inputs) constants.erase(input.name);
  }

  bool outline_once(Graph& graph, Setting& setting) {
    Dataflow flow(graph, index_,
                  {.overridable_initializers = keeps_defaults() || &graph != &model_.graph,
                   .outer_constants = &setting.outer_constants});
    const Sequence sequence(flow);
    const std::vector<Repeat> repeats = search_blocks(flow, sequence, setting.in_function);
    if (repeats.empty()) return false;
    std::vector<Group> groups;
    for (const Repeat& repeat : repeats) {
      Group& group = groups.emplace_back();
      for (const int32_t start : repeat.starts) {
        const std::span<const Id> members = sequence.range(start, repeat.length);
        group.instances.emplace_back(members.begin(), members.end());
      }
    }
    import_outlined_domain(model_.opsets);
    import_outlined_domain(setting.opsets);
    Outlined outlined = outline(flow, groups, setting.opsets, function_names_);
    for (size_t i = 0; options_.find_near_misses && i < repeats.size(); ++i) {
      (*near_misses_)[outlined.functions[i].name] = find_near_misses(flow, sequence, repeats[i]);
    }
    std::ranges::move(outlined.functions, std::back_inserter(made_));
    graph = std::move(outlined.graph);
    return true;
  }

  Model& model_;
  const RepeatOptions& options_;
  /// Only tells calls from standard operators, so it need not know the new functions, whose domain does that.
  FunctionIndex index_;
  NamePool function_names_;
  std::vector<Function> made_;
  std::map<std::string, std::vector<NearMiss>>* near_misses_ = nullptr;
};

}  // namespace

std::vector<Block> find_repeats(Model& model, const RepeatOptions& options) {
  std::map<std::string, std::vector<NearMiss>> near_misses;
  mark_random_nodes(model);
  merge_identical_functions(model);
  // Calls that have come to share a function can make their surroundings repeat.
  do {
    RepeatFinder(model, options).search_model(near_misses);
  } while (merge_identical_functions(model));
  unmark_random_nodes(model);
  std::vector<Block> blocks = list_blocks(model);
  std::erase_if(blocks, [](const Block& block) { return block.calls < 2; });
  for (Block& block : blocks) {
    if (model.functions[block.function].domain == outlined_domain) block.near_misses = near_misses[block.name];
  }
  return blocks;
}

}  // namespace onnxc::frontend
