#include "passes/pipeline/matcher.h"

#include <algorithm>

#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"

namespace onnxc::passes {

using ir::ScalarOp;
using ir::Value;

bool rewrite_values(ir::Function& function, const ValueRule& rule) {
  return function.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    if (is_control(node.operation())) return std::nullopt;
    const Value replacement = rule(node.result());
    return replacement ? std::optional(ir::Values{replacement}) : std::nullopt;
  });
}

bool is_map(Value value, ScalarOp op) { return value.as<ir::Map>() != nullptr && value.as<ir::Map>()->op == op; }

bool is_view(Value value) { return ir::is_view(value.node().operation()); }

bool is_literal(Value value) { return ir::is_any_of<ir::Constant, ir::Dims>(value.node().operation()); }

std::optional<Scalar> uniform_element(Value value) {
  // Enough for a mask; a large weight is not worth paging in.
  constexpr int64_t largest_scanned = 1 << 16;
  while (is_view(value)) value = value.operand(0);
  const auto* constant = value.as<ir::Constant>();
  if (constant == nullptr || value.element() == ElementType::string) return std::nullopt;
  const Tensor& tensor = constant->tensor;
  if (tensor.size() == 0 || tensor.size() > largest_scanned) return std::nullopt;
  const Scalar first = tensor.at(0);
  for (int64_t i = 1; i < tensor.size(); ++i) {
    if (tensor.at(i) != first) return std::nullopt;
  }
  return first;
}

std::optional<double> uniform_number(Value value) {
  const std::optional<Scalar> element = uniform_element(value);
  return element ? std::optional(element->as_double()) : std::nullopt;
}

Scaled strip_scale(Value value) {
  const auto times = [&](Value base, Value factor) -> std::optional<Scaled> {
    const std::optional<double> number = uniform_number(factor);
    if (!number || base.type() != value.type()) return std::nullopt;
    return Scaled{base, is_map(value, ScalarOp::div) ? 1 / *number : *number};
  };
  double factor = 1;
  while (is_float(value.element())) {
    const std::optional<Scaled> step = is_map(value, ScalarOp::div) ? times(value.operand(0), value.operand(1))
                                                                    : either_order(value, ScalarOp::mul, times);
    if (!step) break;
    value = step->base;
    factor *= step->factor;
  }
  return {value, factor};
}

Value reshaped(Value value, const Shape& shape) {
  while (value.shape() != shape && value.as<ir::Reshape>() != nullptr) value = value.operand(0);
  return value.shape() == shape ? value : value.function().make(ir::Reshape{shape}, {value});
}

Value stretched(Value value, const Shape& shape) {
  Shape padded = value.shape();
  padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  return padded == shape ? reshaped(value, shape) : value.function().make(ir::Broadcast{shape}, {value});
}

Value zeros(ir::Function& function, const ir::Type& type) {
  const auto sizes = static_sizes(type.shape);
  if (sizes && element_count(*sizes) == 0) return constant(function, Tensor::zeros(type.element, *sizes));
  return stretched(constant(function, Tensor::zeros(type.element, {})), type.shape);
}

}  // namespace onnxc::passes
