#include "compiler/frontend/import/flex_attention.h"

#include "compiler/frontend/ops/attention.h"
#include "compiler/frontend/ops/reduction.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {

ir::Value import_flex_attention(Importer& importer, Scope& scope, ops::Op& op) {
  const ops::Heads heads = ops::Heads{op.input(0, 4), op.input(1, 4), op.input(2, 4)}.matched();
  const ElementType precision = op.element_type("softmax_precision", heads.query.element());
  const auto modified = [&](ir::Value x, std::string_view name) {
    const auto* graph = op.find<Subgraph>(name);
    if (graph == nullptr) return x;
    Scope inner(scope, scope.function(), nullptr);
    const ops::Items results = importer.import_graph(inner, **graph, {ir::cast(x, precision)});
    if (results.size() != 1) fail("the graph {} must give one output", quote(name));
    return ir::with_shape(results.front().tensor(), x.shape(), fmt::format("{} must keep the shape", name));
  };
  const ir::Value scores = modified(ops::scores_of(heads, ops::attention_scale(op, heads.query)), "score_mod");
  const ir::Value weights = modified(ops::softmax(scores, 3), "prob_mod");
  return ir::cast(ir::matmul(ir::cast(weights, heads.value.element()), heads.value), op.input(0).element());
}

}  // namespace onnxc::frontend
