#include "compiler/frontend/ops/region.h"

#include <algorithm>

#include "compiler/ir/module.h"

namespace onnxc::frontend::ops {

bool is_known(Value value) { return value.as<Constant>() || value.as<Dims>(); }

Origins current_origins(ir::Function& function) {
  Origins origins = function.set_origins({});
  function.set_origins(origins);
  return origins;
}

bool has_only_earlier_symbols(const Shape& sizes, const ir::Module& module, size_t count) {
  const auto later = std::span(module.symbols()).subspan(count);
  return std::ranges::all_of(sizes, [&](const Dim& size) {
    const std::vector<Dim> symbols = symbols_in(size);
    return std::ranges::find_first_of(symbols, later) == symbols.end();
  });
}

Value Captures::capture(Value outer, ir::Function& inner) {
  if (is_known(outer)) return inner.make(outer.node().operation());
  const auto [entry, added] = positions_.emplace(outer, inner.parameters().size());
  if (added) {
    arguments_.push_back(outer);
    for (ir::Function* function : functions_) function->add_parameter(outer.type());
  }
  return inner.parameters()[entry->second];
}

}  // namespace onnxc::frontend::ops
