#include "compiler/frontend/import/unsupported.h"

#include <algorithm>
#include <map>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/ops/table.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// Keeps the counts of functions that call each other many times over from overflowing.
constexpr int64_t most_counted = int64_t{1} << 40;

class Survey {
 public:
  explicit Survey(const Model& model) : index_(model.functions), runs_(model.functions.size()) {
    visit(model.graph, model.opsets, 1);
    const std::vector<size_t> order = callees_first(model);
    for (auto position = order.rbegin(); position != order.rend(); ++position) {
      const Function& function = model.functions[*position];
      if (runs_[*position] > 0) visit(function.body, function.opsets, runs_[*position]);
    }
  }

  std::vector<UnsupportedOperator> found;

 private:
  void visit(const Graph& graph, const std::vector<Opset>& opsets, int64_t runs) {
    for_each_node(graph, [&](const Node& node) {
      int64_t* count = counter_for(node, opset_version(opsets, node.domain).value_or(0));
      if (count) *count = std::min(*count + runs, most_counted);
    });
  }

  int64_t* counter_for(const Node& node, int64_t opset) {
    if (const auto callee = index_.find(node)) return &runs_[*callee];
    if (ops::operator_table().find(node.domain, node.op_type, opset)) return nullptr;
    const auto [entry, added] = positions_.emplace(std::pair(node.domain, node.op_type), found.size());
    if (added) found.push_back({node.domain, node.op_type, opset, 0, display_name(node)});
    return &found[entry->second].nodes;
  }

  FunctionIndex index_;
  std::vector<int64_t> runs_;
  std::map<std::pair<std::string, std::string>, size_t> positions_;
};

std::string escaped(std::string_view text) {
  const std::string quoted = quote(text);
  return quoted.substr(1, quoted.size() - 2);
}

std::string label_of(const UnsupportedOperator& entry) {
  if (!entry.domain.empty()) return escaped(entry.domain) + "::" + escaped(entry.op_type);
  return fmt::format("{} (opset {})", escaped(entry.op_type), entry.opset);
}

}  // namespace

std::vector<UnsupportedOperator> unsupported_operators(const Model& model) { return Survey(model).found; }

std::string describe(const std::vector<UnsupportedOperator>& operators) {
  size_t width = 0;
  for (const UnsupportedOperator& entry : operators) width = std::max(width, label_of(entry).size());
  return join(operators, "\n", [&](const UnsupportedOperator& entry) {
    return fmt::format("  {:<{}}  {}, {}{}", label_of(entry), width, counted(entry.nodes, "node"),
                       entry.nodes > 1 ? "first " : "", quote(entry.first_node));
  });
}

void require_supported(const Model& model) {
  const std::vector<UnsupportedOperator> operators = unsupported_operators(model);
  if (operators.empty()) return;
  for (const UnsupportedOperator& entry : operators) {
    const std::optional<int64_t> newest = ops::newest_opset(entry.domain);
    if (!newest || entry.opset <= *newest) continue;
    throw UserError(fmt::format("the model uses opset {} of {}, but the newest that is supported is {}", entry.opset,
                                entry.domain.empty() ? "ai.onnx" : entry.domain, *newest),
                    "export the model for an older opset, or update onnx-compile");
  }
  const bool custom = std::ranges::any_of(operators, [](const UnsupportedOperator& entry) {
    return !ops::newest_opset(entry.domain) && !entry.domain.starts_with("ai.onnx.");
  });
  throw UserError(fmt::format("{} {} not supported\n{}", counted(std::ssize(operators), "operator"),
                              operators.size() == 1 ? "is" : "are", describe(operators)),
                  custom ? "a custom operator compiles if the model carries a function body for it"
                         : "docs/operators.md lists the supported operators and their opsets");
}

}  // namespace onnxc::frontend
