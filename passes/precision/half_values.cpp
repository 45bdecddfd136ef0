#include "passes/precision/half_values.h"

#include "compiler/ir/packing.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// No exporter puts more views than this between a stored value and its product.
constexpr int most_views = 8;

Value find_half(Value value, int depth) {
  if (is_half(value.element())) return value;
  if (depth-- == 0 || value.element() != ElementType::f32) return {};
  if (is_map(value, ScalarOp::cast)) return is_half(value.operand(0).element()) ? value.operand(0) : Value();
  if (!is_view(value) && value.as<Concat>() == nullptr) return {};
  Values parts;
  for (const Value operand : value.node().operands()) {
    const Value part = parts.emplace_back(find_half(operand, depth));
    if (!part || part.element() != parts.front().element()) return {};
  }
  return value.function().make(value.node().operation(), parts);
}

}  // namespace

Value as_half(Value value) { return find_half(value, most_views); }

}  // namespace onnxc::passes
