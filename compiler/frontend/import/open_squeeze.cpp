#include "compiler/frontend/import/open_squeeze.h"

#include <algorithm>

#include "compiler/frontend/import/branches.h"
#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend {
namespace {

bool may_or_may_not_be_one(const Dim& size) { return !is_equal(size, 1).is_constant(); }

/// The open sizes that the forks around a scope have settled.
struct Settled {
  Shape ones;
  Shape others;
};

size_t import_squeeze(Importer& importer, Scope& scope, const Graph& graph, size_t position, const Settled& settled) {
  const Node& node = graph.nodes[position];
  const ir::Value x = scope.lookup(node.inputs.front()).tensor();
  Shape kept;
  for (const Dim& size : x.shape()) {
    if (size == 1 || std::ranges::count(settled.ones, size) > 0) continue;
    kept.push_back(size);
    if (!may_or_may_not_be_one(size) || std::ranges::count(settled.others, size) > 0) continue;
    const std::string what = fmt::format("Squeeze without axes drops {} when that is 1", size.to_string());
    if (!importer.allows_optional_fork()) {
      ir::require_equal(scope.function(), is_equal(size, 1), 0, what + "; pin that dimension");
      continue;
    }
    const auto import_side = [&](Scope& inner, size_t side) {
      Settled more = settled;
      (side == 0 ? more.ones : more.others).push_back(size);
      return import_squeeze(importer, inner, graph, position, more);
    };
    return import_fork(importer, scope, graph, position,
                       {.condition = ir::dims(scope.function(), {is_equal(size, 1)}, {}, ElementType::boolean),
                        .import_side = import_side,
                        .side_names = {what + ", and then", what + ", and otherwise"},
                        .rare_side = 0,
                        .tested_size = size});
  }
  scope.define_outputs(node, {ops::regroup(x, kept)});
  return position + 1;
}

}  // namespace

bool is_open_squeeze(const Node& node, ops::Op& op) {
  if (node.op_type != "Squeeze" || !op.item(0).is_tensor()) return false;
  const ir::Value axes = op.list("axes", 1, 13);
  return (!axes || product(axes.shape()) == 0) && std::ranges::any_of(op.input(0).shape(), may_or_may_not_be_one);
}

size_t import_open_squeeze(Importer& importer, Scope& scope, const Graph& graph, size_t position) {
  return import_squeeze(importer, scope, graph, position, {});
}

}  // namespace onnxc::frontend
