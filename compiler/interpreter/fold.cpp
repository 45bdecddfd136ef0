#include "compiler/interpreter/fold.h"

#include <algorithm>

#include "compiler/interpreter/fold_dims.h"
#include "compiler/interpreter/primitives.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/decompose.h"
#include "compiler/support/error.h"

namespace onnxc::interpreter {
namespace {

/// About a millisecond of interpreting.
constexpr double largest_work = 1 << 16;
/// A matrix of 8 bits or fewer with more elements than this is taken for a quantized weight.
constexpr int64_t largest_widened = 64;

bool widens_quantized_weight(const ir::Operation& operation, const Tensor& operand, const ir::Type& result) {
  const bool quantized = bit_width(operand.type()) <= 8 && operand.type() != ElementType::boolean &&
                         operand.shape().size() >= 2 && operand.size() > largest_widened;
  return quantized && bit_width(result.element) > 8 &&
         ir::is_any_of<ir::Map, ir::Compute, ir::Dequantize, ir::Center>(operation);
}

bool is_stored_form(const ir::Operation& operation) {
  if (const auto* dequantize = std::get_if<ir::Dequantize>(&operation))
    return dequantize->block > 1 || !dequantize->levels.empty();
  return ir::is_any_of<ir::Parameter, ir::Constant, ir::Narrow, ir::SplitBytes, ir::FitScales, ir::Pack,
                       ir::PackBlocks>(operation);
}

/// An upper bound on the elements that a formula visits for one result.
double visits(const ir::Expr& formula) {
  double longest = 1;
  for_each_part(formula, [&](const ir::Expr& part) {
    if (part.kind() == ir::Expr::Kind::reduce) longest = std::max<double>(longest, part.extent().range().max);
  });
  double count = 1;
  for (int depth = 0; depth < formula.reduction_depth(); ++depth) count *= longest;
  return count;
}

bool is_cheap(const ir::Operation& operation, std::span<const Tensor> operands, const ir::Type& result) {
  if (ir::is_any_of<ir::Slice, ir::Gather>(operation)) return true;
  if (const auto* compute = std::get_if<ir::Compute>(&operation)) {
    return visits(compute->element) * static_cast<double>(result.element_count().value()) <= largest_work;
  }
  return std::ranges::all_of(operands, [](const Tensor& operand) { return operand.size() <= largest_work; });
}

std::optional<Tensor> constant_result(const ir::Operation& operation, const ir::Values& operands,
                                      const ir::Type& result) {
  std::vector<Tensor> tensors;
  for (const ir::Value operand : operands) {
    const auto* constant = operand.as<ir::Constant>();
    if (constant == nullptr || widens_quantized_weight(operation, constant->tensor, result)) return std::nullopt;
    tensors.push_back(constant->tensor);
  }
  if (!is_static(operation) || !is_cheap(operation, tensors, result)) return std::nullopt;
  return evaluate_static(operation, tensors, result);
}

bool is_small(const ir::Type& type) {
  const std::optional<Sizes> sizes = static_sizes(type.shape);
  return sizes && element_count(*sizes) <= ir::largest_tracked;
}

}  // namespace

std::optional<ir::Value> fold(ir::Function& function, const ir::Operation& operation, const ir::Values& operands,
                              const ir::Type& result) {
  const auto is_known = [](ir::Value x) { return ir::is_any_of<ir::Constant, ir::Dims>(x.node().operation()); };
  if (!std::ranges::all_of(operands, is_known) || is_control(operation) || is_stored_form(operation))
    return std::nullopt;
  try {
    if (!is_small(result)) return std::nullopt;
    if (std::optional<Tensor> tensor = constant_result(operation, operands, result)) {
      return constant(function, std::move(*tensor));
    }
    const bool is_symbolic = !is_static(operation) || std::ranges::any_of(operands, &ir::Value::as<ir::Dims>);
    if (!is_symbolic || !(is_integer(result.element) || result.element == ElementType::boolean)) return std::nullopt;
    if (ir::is_any_of<ir::Pad>(operation)) {
      const std::optional<ir::Value> padded = decompose(function, operation, operands);
      return padded && is_known(*padded) ? padded : std::nullopt;
    }
    if (auto elements = symbolic_elements(operation, operands, result)) {
      return dims(function, std::move(*elements), static_sizes(result.shape).value(), result.element);
    }
  } catch (const UserError&) {
    return std::nullopt;  // It fails again if it ever runs.
  }
  return std::nullopt;
}

}  // namespace onnxc::interpreter
