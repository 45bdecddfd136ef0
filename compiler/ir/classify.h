#pragma once

#include "compiler/ir/ops.h"

namespace onnxc::ir {

template <class... Ops>
bool is_any_of(const Operation& operation) {
  return (std::holds_alternative<Ops>(operation) || ...);
}

inline bool is_control(const Operation& operation) { return is_any_of<Call, If, Loop, Bind, Check, RunKey>(operation); }

inline bool is_view(const Operation& operation) { return is_any_of<Reshape, Transpose, Slice, Broadcast>(operation); }

/// Whether the operands after the first are scales and zero points.
inline bool is_quantization(const Operation& operation) { return is_any_of<Dequantize, Quantize, Center>(operation); }

inline bool is_contraction(const Operation& operation) { return is_any_of<PackedMatMul, PackedConv>(operation); }

inline bool is_direct_contraction(const Operation& operation) { return is_any_of<DirectMatMul, PlanarConv>(operation); }

/// The epilogue is then the first of its formulas.
inline bool has_epilogue(const Operation& operation) {
  return is_contraction(operation) || is_direct_contraction(operation);
}

/// How many of the first operands have their meaning from their place. Only formulas read the others.
inline size_t fixed_operands(const Operation& operation) {
  if (const auto* scatter = std::get_if<Scatter>(&operation)) return scatter->position.empty() ? 3 : 1;
  const auto* product = std::get_if<PackedMatMul>(&operation);
  return product != nullptr && product->paired ? 3 : has_epilogue(operation) ? 2 : 0;
}

/// Calls `visitor` on each symbol that the attributes mention, perhaps several times.
inline void for_each_symbol(const Operation& operation, const std::function<void(const Atom&)>& visitor) {
  substitute(operation, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::symbol) visitor(atom);
    return std::optional<Dim>();
  });
}

/// Whether no attribute mentions a symbol.
inline bool is_static(const Operation& operation) {
  bool found = false;
  for_each_symbol(operation, [&](const Atom&) { found = true; });
  return !found;
}

}  // namespace onnxc::ir
