#include "passes/state/lineage.h"

#include "compiler/ir/operands.h"

#include <algorithm>

namespace onnxc::passes {

std::optional<size_t> continued_operand(ir::Value value, int64_t axis) {
  const auto first_if = [](bool continues) { return continues ? std::optional<size_t>(0) : std::nullopt; };
  if (const auto* concat = value.as<ir::Concat>()) return first_if(concat->axis == axis);
  if (const auto* scatter = value.as<ir::Scatter>()) return first_if(!scatter->combine);
  if (value.as<ir::Reshape>() != nullptr) {
    const Shape& before = value.operand(0).shape();
    return first_if(axis < 0 || (std::ssize(before) == value.rank() &&
                                 std::equal(before.begin() + axis, before.end(), value.shape().begin() + axis)));
  }
  if (value.as<ir::Call>() == nullptr && value.as<ir::If>() == nullptr) return std::nullopt;
  // One branch is enough: the other, such as that of a decoder's first step, then replaces the contents.
  const std::vector<ir::Function*> callees = ir::callees_of(value.node().operation());
  for (const ir::Function* callee : callees) {
    if (const std::optional<int64_t> parameter = lineage_start(callee->results()[value.index()], axis)) {
      return first_argument(value.node()) + *parameter;
    }
  }
  return std::nullopt;
}

std::optional<int64_t> lineage_start(ir::Value value, int64_t axis) {
  while (const std::optional<size_t> operand = continued_operand(value, axis)) value = value.operand(*operand);
  if (value.as<ir::Parameter>() == nullptr) return std::nullopt;
  const ir::Values& parameters = value.function().parameters();
  return std::ranges::find(parameters, value) - parameters.begin();
}

}  // namespace onnxc::passes
