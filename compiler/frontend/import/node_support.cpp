#include "compiler/frontend/import/node_support.h"

#include <algorithm>
#include <array>

#include "compiler/frontend/import/import.h"
#include "compiler/frontend/import/unsupported.h"
#include "compiler/frontend/read/well_formed.h"
#include "compiler/frontend/unimplemented.h"
#include "compiler/support/text.h"

// The importer is the only authority on what is supported, so the node becomes a model of its own and is imported.
// That needs the type and rank of every input. Where they are not known, a few likely ones are tried, only to find
// attributes that are refused.

namespace onnxc::frontend {
namespace {

using Verdict = NodeSupport::Verdict;
using Kind = DeclaredType::Kind;

ValueInfo info_of(const std::string& name, const NodeContext& context) {
  const auto found = std::ranges::find(context.types, name, &ValueInfo::name);
  return found == context.types.end() ? ValueInfo{name} : *found;
}

Model model_of(const Node& node, const NodeContext& context) {
  Model model{.ir_version = first_ir_with_defaults, .opsets = context.opsets, .functions = context.functions};
  Graph& graph = model.graph;
  std::vector<std::string> names = node.inputs;
  std::ranges::copy(captured_names(node), std::back_inserter(names));
  for (const std::string& name : names) {
    if (name.empty() || std::ranges::count(graph.inputs, name, &ValueInfo::name) > 0) continue;
    const auto constant = std::ranges::find(context.constants, name, &Initializer::name);
    if (constant == context.constants.end()) {
      graph.inputs.push_back(info_of(name, context));
    } else {
      graph.initializers.push_back(*constant);
    }
  }
  for (const std::string& name : node.outputs) {
    if (!name.empty()) graph.outputs.push_back(info_of(name, context));
  }
  graph.nodes = {node};
  make_well_formed(model);
  return model;
}

bool is_incomplete(const ValueInfo& input) {
  const DeclaredType& type = input.type;
  return type.kind == Kind::unknown || (type.kind == Kind::tensor && (type.element_code == 0 || !type.shape));
}

/// Where nothing is known, the first `leading` inputs get this rank, and the others are vectors, as a bias is.
void guess_types(std::vector<ValueInfo>& inputs, size_t rank, size_t leading) {
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (!is_incomplete(inputs[k])) continue;
    DeclaredType& type = inputs[k].type;
    type.kind = Kind::tensor;
    if (type.element_code == 0) type.element_code = static_cast<int32_t>(ElementType::f32);
    // Weights must often have sizes that are known, and 1 fits the most.
    if (!type.shape) type.shape.emplace(k < leading ? rank : 1, Dimension{.size = 1});
  }
}

/// The reason, if some guess gets as far as an attribute that is refused, and none is accepted.
std::string refused_attribute(Model model) {
  constexpr std::array<size_t, 6> likely_ranks{4, 2, 3, 1, 5, 0};
  // Query, key and value.
  constexpr size_t most_leading = 3;
  const std::vector<ValueInfo> declared = model.graph.inputs;
  std::string reason;
  for (const size_t rank : likely_ranks) {
    for (size_t leading = std::min(most_leading, declared.size()); leading > 0; --leading) {
      model.graph.inputs = declared;
      guess_types(model.graph.inputs, rank, leading);
      try {
        import_model(model);
        return {};
      } catch (const Unimplemented& error) {
        const auto is_named = [&](const Attribute& attribute) {
          return std::string_view(error.what()).find("attribute " + quote(attribute.name)) != std::string_view::npos;
        };
        if (reason.empty() && std::ranges::any_of(model.graph.nodes.front().attributes, is_named))
          reason = error.what();
      } catch (const UserError&) {
        continue;  // The guess does not fit the operator.
      }
    }
  }
  return reason;
}

NodeSupport support_of(const Model& model) {
  require_supported(model);
  const std::vector<ValueInfo>& inputs = model.graph.inputs;
  for (const ValueInfo& input : inputs) {
    if (input.type.element_code != 0 && !input.type.element_type())
      fail("input {}: its type is {}, which is not supported", quote(input.name), to_string(input.type));
  }
  const auto incomplete = std::ranges::find_if(inputs, is_incomplete);
  if (incomplete == inputs.end()) {
    import_model(model);
    return {};
  }
  if (std::string reason = refused_attribute(model); !reason.empty()) return {Verdict::unsupported, std::move(reason)};
  return {Verdict::undecided,
          fmt::format("the {} of {} is not known", incomplete->type.element_code == 0 ? "type" : "rank",
                      quote(incomplete->name))};
}

}  // namespace

NodeSupport node_support(const Node& node, const NodeContext& context) {
  try {
    return support_of(model_of(node, context));
  } catch (const UserError& error) {
    return {Verdict::unsupported, error.what()};
  }
}

}  // namespace onnxc::frontend
