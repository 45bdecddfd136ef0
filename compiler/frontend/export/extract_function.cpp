#include "compiler/frontend/export/extract_function.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/frontend/export/inline_calls.h"
#include "compiler/frontend/function_index.h"
#include "compiler/frontend/import/import.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

constexpr size_t max_listed_functions = 10;

void require_function(const Model& model, const std::string& name) {
  std::vector<Block> blocks = list_blocks(model);
  if (std::ranges::count(blocks, name, &Block::name) > 0) return;
  blocks.resize(std::min(blocks.size(), max_listed_functions));
  throw UserError(fmt::format("the model calls no function {}", quote(name)),
                  blocks.empty()
                      ? "it has no repeated block; make a function with --function or --scope"
                      : "it calls " + join(blocks, ", ", [](const Block& block) { return quote(block.name); }));
}

/// Brings the calls to `name` up into the main graph.
void inline_callers(Model& model, const std::string& name) {
  const FunctionIndex index(model.functions);
  std::unordered_set<const Function*> callers;
  for (const size_t position : callees_first(model)) {
    const Function& function = model.functions[position];
    for_each_node(function.body, [&](const Node& node) {
      const auto callee = index.find(node);
      const bool leads_there = callee && (node.op_type == name || callers.contains(&model.functions[*callee]));
      if (leads_there && function.name != name) callers.insert(&function);
    });
  }
  inline_calls(model, [&](const Function& function) { return callers.contains(&function); });
}

DeclaredType wrap(DeclaredType::Kind kind, DeclaredType contained) {
  return {.kind = kind, .contained = std::make_shared<const DeclaredType>(std::move(contained))};
}

DeclaredType declare(const ir::Type& type) {
  DeclaredType declared{.kind = DeclaredType::Kind::tensor, .element_code = static_cast<int32_t>(type.element)};
  declared.shape.emplace();
  for (const Dim& size : type.shape) {
    declared.shape->push_back(size.is_constant() ? Dimension{.size = size.value()}
                                                 : Dimension{.name = size.to_string()});
  }
  const bool sequence = type.container == ir::Container::sequence || type.container == ir::Container::optional_sequence;
  if (sequence) declared = wrap(DeclaredType::Kind::sequence, std::move(declared));
  const bool optional = type.container != ir::Container::tensor && type.container != ir::Container::sequence;
  return optional ? wrap(DeclaredType::Kind::optional, std::move(declared)) : declared;
}

/// The file's hints may be stale, so they count only where the model cannot be imported.
void fill_types(const Model& model, size_t call_position, std::vector<ValueInfo>& values) {
  Model probe = model;
  probe.graph.nodes.resize(call_position + 1);
  probe.graph.outputs = values;
  try {
    const std::unique_ptr<ir::Module> module = import_model(probe);
    if (module->entry->results().size() != values.size()) fail("one of them is not a tensor");
    for (size_t i = 0; i < values.size(); ++i) values[i].type = declare(module->entry->results()[i].type());
  } catch (const UserError& error) {
    for (ValueInfo& value : values) {
      for (const auto* list : {&model.graph.value_infos, &model.graph.outputs, &model.graph.inputs}) {
        const auto declared = std::ranges::find(*list, value.name, &ValueInfo::name);
        if (declared != list->end()) value.type = declared->type;
      }
      if (value.type.kind != DeclaredType::Kind::unknown) continue;
      fail("the type of {} is not declared, and cannot be inferred: {}", quote(value.name), error.what());
    }
  }
}

std::unordered_map<std::string_view, Tensor> constants_of(const Graph& graph) {
  std::unordered_map<std::string_view, Tensor> constants;
  for (const Initializer& initializer : graph.initializers) constants.emplace(initializer.name, initializer.value);
  for (const Node& node : graph.nodes) {
    std::optional<Tensor> constant = constant_value(node);
    if (node.op_type == "Identity" && node.domain.empty() && node.inputs.size() == 1 &&
        constants.contains(node.inputs[0])) {
      constant = constants.at(node.inputs[0]);
    }
    if (constant && node.outputs.size() == 1) constants.emplace(node.outputs.front(), *constant);
  }
  return constants;
}

Graph graph_of_call(const Model& model, size_t position) {
  const Node& call = model.graph.nodes[position];
  const std::unordered_map<std::string_view, Tensor> constants = constants_of(model.graph);
  Graph graph{.name = call.op_type, .nodes = {call}};
  std::vector<std::string> arguments = call.inputs;
  std::ranges::move(captured_names(call), std::back_inserter(arguments));
  std::unordered_set<std::string_view> seen{""};
  std::vector<ValueInfo> typed;
  for (const std::string& argument : arguments) {
    if (!seen.insert(argument).second) continue;
    if (constants.contains(argument)) graph.initializers.push_back({argument, constants.at(argument)});
    if (!constants.contains(argument)) typed.push_back({.name = argument});
  }
  const auto input_count = std::ssize(typed);
  for (const std::string& output : call.outputs) {
    if (!output.empty()) typed.push_back({.name = output});
  }
  fill_types(model, position, typed);
  graph.inputs.assign(typed.begin(), typed.begin() + input_count);
  graph.outputs.assign(typed.begin() + input_count, typed.end());
  return graph;
}

}  // namespace

Model extract_function(Model model, const std::string& name) {
  require_function(model, name);
  inline_callers(model, name);
  const auto call = std::ranges::find_if(
      model.graph.nodes, [&](const Node& node) { return node.op_type == name && model.callee(node) != nullptr; });
  if (call == model.graph.nodes.end()) {
    fail("function {} is only called inside an If, Loop or Scan, so its inputs have no types of their own",
         quote(name));
  }
  model.graph = graph_of_call(model, call - model.graph.nodes.begin());
  inline_calls(model, [&](const Function& function) { return function.name == name; });
  return model;
}

}  // namespace onnxc::frontend
