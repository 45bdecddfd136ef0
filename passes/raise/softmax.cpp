#include "passes/raise/softmax.h"

#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using ir::ScalarOp;
using ir::Value;

/// The axis, if `total` is a reduction of `x` along only one.
std::optional<int64_t> reduced_axis(Value total, ir::ReduceKind kind, Value x) {
  const auto* reduce = total.as<ir::Reduce>();
  if (reduce == nullptr || reduce->kind != kind || reduce->axes.size() != 1 || total.operand(0) != x) return {};
  return reduce->axes.front();
}

// Without the subtraction, large inputs give NaN, which a softmax would not.
Value raised(Value value) {
  if (!is_map(value, ScalarOp::div) || !is_map(value.operand(0), ScalarOp::exp)) return {};
  const Value shifted = value.operand(0).operand(0);
  if (!is_map(shifted, ScalarOp::sub)) return {};
  const Value x = shifted.operand(0);
  const std::optional<int64_t> axis = reduced_axis(shifted.operand(1), ir::ReduceKind::max, x);
  if (!axis || axis != reduced_axis(value.operand(1), ir::ReduceKind::sum, value.operand(0))) return {};
  return value.function().make(ir::Softmax{*axis}, {x});
}

}  // namespace

bool raise_softmax(ir::Function& function) { return rewrite_values(function, raised); }

}  // namespace onnxc::passes
