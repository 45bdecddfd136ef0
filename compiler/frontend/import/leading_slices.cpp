#include "compiler/frontend/import/leading_slices.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/frontend/repeats/operator_traits.h"

namespace onnxc::frontend {
namespace {

/// Copied in about a microsecond.
constexpr double most_passed_elements = 16384;

}  // namespace

std::optional<LeadingSlices> split_off_slices(const Function& function) {
  const Graph& body = function.body;
  std::unordered_set<std::string_view> arguments;
  for (const ValueInfo* input : fed_inputs(body)) arguments.insert(input->name);
  std::unordered_set<std::string_view> given = arguments;
  given.insert("");
  for (const Initializer& initializer : body.initializers) given.insert(initializer.name);
  const auto is_given = [&](const std::string& name) { return given.contains(name); };

  LeadingSlices parts{{.inputs = body.inputs, .initializers = body.initializers}, function};
  parts.rest.body.nodes.clear();
  for (const Node& node : body.nodes) {
    const bool is_constant = is_standard(node, "Constant");
    const bool leads = is_standard(node, "Slice") && node.inputs.size() >= 3 && node.outputs.size() == 1 &&
                       arguments.contains(node.inputs[1]) && std::ranges::all_of(node.inputs, is_given);
    if (is_constant) given.insert(node.outputs.begin(), node.outputs.end());
    if (is_constant || leads) parts.slices.nodes.push_back(node);
    if (leads) {
      parts.rest.body.inputs.push_back(parts.slices.outputs.emplace_back(ValueInfo{.name = node.outputs.front()}));
    } else {
      parts.rest.body.nodes.push_back(node);
    }
  }
  if (parts.slices.outputs.empty()) return std::nullopt;
  return parts;
}

bool is_cheap_to_pass(const ops::Item& slice) {
  if (!slice.is_tensor()) return false;
  double elements = 1;
  int open_axes = 0;
  for (const Dim& size : slice.tensor().shape()) {
    elements *= size.is_constant() ? static_cast<double>(size.value()) : 1;
    open_axes += size.is_constant() ? 0 : 1;
  }
  return open_axes <= 1 && elements <= most_passed_elements;
}

}  // namespace onnxc::frontend
