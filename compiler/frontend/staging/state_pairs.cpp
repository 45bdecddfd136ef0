#include "compiler/frontend/staging/state_pairs.h"

#include <algorithm>
#include <array>
#include <set>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/staging/init_ops.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

using Names = std::vector<std::string>;
using Renaming = std::pair<std::string_view, std::string_view>;

/// The names that exporters give to the next value of `input`.
Names conventional_outputs(const std::string& input) {
  constexpr std::array<Renaming, 2> prefixes{{{"past_key_values", "present"}, {"past", "present"}}};
  constexpr std::array<Renaming, 5> recurrent{
      {{"h0", "hn"}, {"c0", "cn"}, {"h", "hn"}, {"c", "cn"}, {"state", "stateN"}}};
  Names names{input + "_RetainedState", input + "_InternalRetainedState"};
  for (const auto& [past, present] : prefixes) {
    if (input.starts_with(past)) names.push_back(std::string(present) + input.substr(past.size()));
  }
  for (const auto& [first, next] : recurrent) {
    if (input == first) names.emplace_back(next);
  }
  return names;
}

std::string list_names(const Names& names) {
  constexpr size_t most_listed = 12;
  const std::span listed = std::span(names).first(std::min(names.size(), most_listed));
  return names.empty() ? "none" : join(listed, ", ", quote) + (listed.size() < names.size() ? " and more" : "");
}

Names names_of(const std::vector<ValueInfo>& values) {
  Names names;
  for (const ValueInfo& value : values) names.push_back(value.name);
  return names;
}

void move_last(std::vector<ValueInfo>& values, const std::string& name, const char* noun) {
  const auto value = std::ranges::find(values, name, &ValueInfo::name);
  const DeclaredType& type = value->type;
  const bool is_tensor = type.kind == DeclaredType::Kind::tensor || type.kind == DeclaredType::Kind::unknown;
  const ElementType element = type.element_type().value_or(ElementType::f32);
  if (!is_tensor || element == ElementType::string || bit_width(element) < 8) {
    fail("{} {} is {}, and state must be a tensor of numbers of at least 8 bits", noun, quote(name), to_string(type));
  }
  std::rotate(value, value + 1, values.end());
}

}  // namespace

std::vector<StatePair> find_state_pairs(const Graph& graph, bool by_convention,
                                        const std::vector<std::pair<std::string, std::string>>& named,
                                        const Names& init_ops) {
  if (!by_convention && named.empty()) return {};
  Names inputs = names_of(graph.inputs);
  for (const Node* node : find_init_ops(graph, init_ops))
    inputs.insert(inputs.end(), node->outputs.begin(), node->outputs.end());
  const Names outputs = names_of(graph.outputs);
  const std::string hint =
      fmt::format("the inputs are {}; the outputs are {}", list_names(inputs), list_names(outputs));
  std::vector<StatePair> pairs;
  std::set<std::string> paired_inputs;
  std::set<std::string> paired_outputs;
  for (const auto& [input, output] : named) {
    if (std::ranges::count(inputs, input) + std::ranges::count(graph.initializers, input, &Initializer::name) == 0) {
      throw UserError(
          fmt::format("the state {} is not an input, an initializer or a result of an init operation", quote(input)),
          hint);
    }
    if (std::ranges::count(outputs, output) == 0)
      throw UserError(fmt::format("the state's next value {} is not an output", quote(output)), hint);
    if (!paired_inputs.insert(input).second) fail("{} is in two pairs of state", quote(input));
    if (!paired_outputs.insert(output).second) fail("{} is in two pairs of state", quote(output));
    pairs.push_back({input, output});
  }
  for (const std::string& input : by_convention ? inputs : Names()) {
    for (const std::string& output : conventional_outputs(input)) {
      if (paired_inputs.contains(input) || paired_outputs.contains(output) || std::ranges::count(outputs, output) == 0)
        continue;
      pairs.push_back({*paired_inputs.insert(input).first, *paired_outputs.insert(output).first});
    }
  }
  if (pairs.empty()) {
    throw UserError("no input and output are named as state, such as past_key_values.0.key and present.0.key",
                    "pair them with --state IN=OUT; " + hint);
  }
  return pairs;
}

void share_cache_buffers(Graph& graph, const std::vector<StatePair>& pairs) {
  constexpr size_t past_key = 3;
  for (Node& node : graph.nodes) {
    edit_subgraphs(node, [&](Graph& branch) { share_cache_buffers(branch, pairs); });
    if (node.domain != "com.microsoft" || node.op_type != "GroupQueryAttention" || node.inputs.size() <= past_key)
      continue;
    if (std::ranges::count(pairs, node.inputs[past_key], &StatePair::input) == 0) continue;
    if (node.attribute("past_present_share_buffer") == nullptr)
      node.attributes.push_back({"past_present_share_buffer", int64_t{1}});
  }
}

void move_state_last(Graph& graph, const std::vector<StatePair>& pairs) {
  for (const StatePair& pair : pairs) {
    move_last(graph.inputs, pair.input, "input");
    move_last(graph.outputs, pair.output, "output");
  }
}

}  // namespace onnxc::frontend
