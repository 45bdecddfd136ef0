#include "compiler/frontend/import/fork_budget.h"

#include <algorithm>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/import/untangle.h"
#include "compiler/frontend/unimplemented.h"

namespace onnxc::frontend {
namespace {

/// Enough for a Squeeze in each of some hundred layers, and translated in a fraction of a second.
constexpr int64_t most_optional_copies = 4000;
/// Three forks may stay open to the end of any model. A small one may take about a second more.
constexpr int most_open_forks = 3;
constexpr int64_t copies_of_each_node = 2 << most_open_forks;
constexpr int64_t spare_copies = 10'000;

}  // namespace

ForkBudget::ForkBudget(const Model& model, bool is_untangled)
    : is_untangled_(is_untangled), most_copies_(spare_copies) {
  const auto count = [&](const Node& node) { most_copies_ += copies_of_each_node * weight_of(node); };
  for_each_node(model.graph, count);
  for (const Function& function : model.functions) for_each_node(function.body, count);
}

int64_t ForkBudget::weight_of(const Node& node) { return std::max<int64_t>(std::ssize(node.inputs) / 2, 1); }

ForkBudget::OpenFork::OpenFork(ForkBudget& budget) : budget_(budget) {
  if (budget.open_forks_ >= most_open_forks && !budget.is_untangled_) throw TangledForks();
  ++budget.open_forks_;
}

void ForkBudget::count_copies(int64_t nodes) {
  if ((copies_ += nodes) <= most_copies_) return;
  if (!is_untangled_) throw TangledForks();
  throw Unimplemented(
      fmt::format("so many ranks depend on the run at once that more than the limit of {} nodes would be copied",
                  most_copies_),
      "pin the dimensions that decide those ranks with --dim or --shapes");
}

bool ForkBudget::allows_optional_fork() const { return copies_ < most_optional_copies; }

const ForkBudget::Ends& ForkBudget::ends_of_use(const Graph& graph) {
  const auto [entry, is_new] = ends_.try_emplace(&graph);
  Ends& ends = entry->second;
  if (!is_new) return ends;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    for (const std::string& name : graph.nodes[position].inputs) ends[name] = position + 1;
    for (const std::string& name : captured_names(graph.nodes[position])) ends[name] = position + 1;
  }
  for (const ValueInfo& output : graph.outputs) ends[output.name] = graph.nodes.size() + 1;
  return ends;
}

}  // namespace onnxc::frontend
