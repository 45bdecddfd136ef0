#include <algorithm>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/frontend/repeats/greatest_first.h"
#include "compiler/frontend/repeats/operator_traits.h"

namespace onnxc::frontend {
namespace {

int64_t count_nodes(const Graph& graph, const FunctionIndex& index, const std::vector<Block>& blocks) {
  int64_t count = 0;
  for_each_node(graph, [&](const Node& node) {
    const auto callee = index.find(node);
    if (callee) count += blocks[*callee].nodes;
    if (!callee && !is_standard(node, "Constant") && !is_standard(node, "Identity")) ++count;
  });
  return count;
}

/// One for each function, with its size but not its calls.
std::vector<Block> measure_functions(const Model& model, const FunctionIndex& index, const std::vector<size_t>& order) {
  std::vector<Block> blocks(model.functions.size());
  for (const size_t position : order) {
    const Function& function = model.functions[position];
    blocks[position] = {
        .name = function.name, .nodes = count_nodes(function.body, index, blocks), .function = position};
  }
  return blocks;
}

}  // namespace

std::vector<Block> list_blocks(const Model& model) {
  if (model.functions.empty()) return {};
  const FunctionIndex index(model.functions);
  const std::vector<size_t> order = callees_first(model);
  std::vector<Block> blocks = measure_functions(model, index, order);
  const auto count_calls = [&](const Graph& graph, int64_t runs) {
    for_each_node(graph, [&](const Node& node) {
      if (const auto callee = index.find(node)) blocks[*callee].calls += runs;
    });
  };
  count_calls(model.graph, 1);
  for (Block& block : blocks) block.nested = block.calls == 0;
  for (auto position = order.rbegin(); position != order.rend(); ++position) {
    count_calls(model.functions[*position].body, blocks[*position].calls);
  }
  std::erase_if(blocks, [](const Block& block) { return block.calls == 0; });
  sort_greatest_first(blocks, [](const Block& block) { return block.nodes * block.calls; });
  return blocks;
}

int64_t expanded_node_count(const Model& model) {
  const FunctionIndex index(model.functions);
  return count_nodes(model.graph, index, measure_functions(model, index, callees_first(model)));
}

}  // namespace onnxc::frontend
