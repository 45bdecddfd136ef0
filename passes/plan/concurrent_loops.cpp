#include "passes/plan/concurrent_loops.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using ir::Node;

/// The results of all of them are live at once, and each has scratch memory of its own.
constexpr size_t most_concurrent_loops = 8;
/// Between the directions of an RNN lie a few kernels. This keeps the search linear.
constexpr size_t farthest_partner = 64;

bool is_self_contained(const Node& node) {
  const auto* loop = node.as<ir::Loop>();
  return loop != nullptr && loop->binds.empty() && std::ranges::all_of(loop->body->nodes(), [](const auto& inner) {
           return !is_control(inner->operation()) || inner->template as<ir::Check>() != nullptr;
         });
}

/// Loops that may run at once, and the nodes that need their results.
class Group {
 public:
  explicit Group(const Node& first) { add_loop(first); }

  [[nodiscard]] size_t size() const { return bodies_.size(); }
  [[nodiscard]] bool is_needed_by(const Node& node) const {
    return std::ranges::any_of(node.operands(), [&](ir::Value operand) { return nodes_.contains(&operand.node()); });
  }
  /// A body has one place for each value whose size depends on data, so it cannot run twice at once.
  [[nodiscard]] bool admits(const Node& node) const {
    return size() < most_concurrent_loops && is_self_contained(node) && !is_needed_by(node) &&
           !bodies_.contains(node.as<ir::Loop>()->body);
  }
  void add_loop(const Node& node) {
    bodies_.insert(node.as<ir::Loop>()->body);
    nodes_.insert(&node);
  }
  void add_reader(const Node& node) { nodes_.insert(&node); }

 private:
  std::unordered_set<const Node*> nodes_;
  std::unordered_set<const ir::Function*> bodies_;
};

/// Gathers the partners of the loop at `order[first]`, and returns the position after them.
size_t gather_partners(const ir::Function& function, std::vector<size_t>& order, size_t first) {
  const auto node_at = [&](size_t position) -> const Node& { return *function.nodes()[order[position]]; };
  Group group(node_at(first));
  enum class Turn : uint8_t { before, together, after };
  std::vector<std::pair<Turn, size_t>> turns = {{Turn::together, order[first]}};
  size_t settled = 1;
  for (size_t position = first + 1; position < std::min(order.size(), first + farthest_partner); ++position) {
    const Node& node = node_at(position);
    const Turn turn = group.admits(node) ? Turn::together : group.is_needed_by(node) ? Turn::after : Turn::before;
    // Any later node may mention the symbols that it binds.
    if (turn == Turn::after && node.has_effect()) break;
    turns.emplace_back(turn, order[position]);
    if (turn == Turn::after) group.add_reader(node);
    if (turn != Turn::together) continue;
    group.add_loop(node);
    settled = turns.size();
  }
  turns.resize(settled);
  std::ranges::sort(turns);
  size_t end = first;
  for (size_t k = 0; k < turns.size(); ++k) {
    order[first + k] = turns[k].second;
    if (turns[k].first != Turn::after) ++end;
  }
  if (group.size() > 1)
    remark_applied({node_at(end - 1).result()}, "has loops that run on threads of their own if their trips are short");
  return end;
}

}  // namespace

bool adjoin_loops(ir::Function& function) {
  std::vector<size_t> order(function.nodes().size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t position = 0; position < order.size();) {
    const bool leads = is_self_contained(*function.nodes()[order[position]]);
    position = leads ? gather_partners(function, order, position) : position + 1;
  }
  if (std::ranges::is_sorted(order)) return false;
  function.reorder(order);
  return true;
}

size_t concurrent_loops_at(const ir::Function& function, size_t position) {
  const auto nodes = std::span(function.nodes()).subspan(position);
  if (!is_self_contained(*nodes.front())) return 1;
  Group group(*nodes.front());
  while (group.size() < nodes.size() && group.admits(*nodes[group.size()])) group.add_loop(*nodes[group.size()]);
  return group.size();
}

}  // namespace onnxc::passes
