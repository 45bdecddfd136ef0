#include "compiler/frontend/staging/init_ops.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "compiler/frontend/import/import.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

using Names = std::vector<std::string>;

Names names_read_by(const Node& node) {
  Names names = captured_names(node);
  std::ranges::copy_if(node.inputs, std::back_inserter(names), [](const std::string& name) { return !name.empty(); });
  return names;
}

ValueInfo declare(const std::string& name, const ir::Type& type) {
  ValueInfo info{name, {DeclaredType::Kind::tensor, static_cast<int32_t>(type.element), std::vector<Dimension>()}};
  for (const Dim& dim : type.shape) {
    info.type.shape->push_back({dim.is_constant() ? std::optional(dim.value()) : std::nullopt});
  }
  return info;
}

class Splitter {
 public:
  Splitter(Model& model, std::vector<StatePair>& pairs) : model_(model), graph_(model.graph), pairs_(pairs) {
    for (const Node& node : graph_.nodes) {
      for (const std::string& output : node.outputs) producers_[output] = &node;
    }
    for (const ValueInfo* input : fed_inputs(graph_)) fed_.insert(input->name);
    for (const StatePair& pair : pairs) {
      state_.insert(pair.input);
      if (!fed_.contains(pair.input)) first_values_.push_back(pair.input);
    }
  }

  std::optional<InitOps> split(const Names& names) && {
    const std::vector<const Node*> named = find_init_ops(graph_, names);
    if (named.empty() && first_values_.empty()) return std::nullopt;
    InitOps split{{.ir_version = model_.ir_version, .opsets = model_.opsets, .functions = model_.functions}};
    Graph& loader = split.model.graph;
    for (const Node* node : named) take(*node, loader);
    const Names shared = values_that_the_rest_reads();
    Names outputs = shared;
    outputs.insert(outputs.end(), first_values_.begin(), first_values_.end());
    // A node runs even if nothing reads its results, since it may fail.
    for (const Node* node : named) {
      for (const std::string& output : node->outputs) {
        if (!output.empty() && std::ranges::count(outputs, output) == 0) outputs.push_back(output);
      }
    }
    for (const std::string& name : outputs) loader.outputs.push_back({name});
    copy_initializers(loader);
    const std::unique_ptr<ir::Module> module =
        with_context([] { return "the init operations"; }, [&] { return import_model(split.model); });
    if (!module->output_bundles.empty()) {
      fail("{}, a result of the init operations, is not a tensor of numbers",
           quote(module->output_names[module->output_bundles.front().first_part]));
    }
    std::erase_if(graph_.nodes, [&](const Node& node) { return taken_names_.contains(first_output(node)); });
    split.inputs = hand_over(loader, module->entry->results(), shared.size());
    return split;
  }

 private:
  static std::string first_output(const Node& node) {
    const auto output = std::ranges::find_if(node.outputs, [](const std::string& name) { return !name.empty(); });
    return output == node.outputs.end() ? "" : *output;
  }

  /// Appends `root` to the loader, after those that it depends on.
  void take(const Node& root, Graph& loader) {
    std::set<const Node*> needed;
    for (std::vector<const Node*> pending{&root}; !pending.empty();) {
      const Node* node = pending.back();
      pending.pop_back();
      if (taken_.contains(node) || !needed.insert(node).second) continue;
      for (const std::string& name : names_read_by(*node)) {
        if (fed_.contains(name) || state_.contains(name)) {
          fail("the init operation {} depends on the {} {}, which has a value only in a run", quote(display_name(root)),
               state_.contains(name) ? "state" : "input", quote(name));
        }
        read_.insert(name);
        if (const auto producer = producers_.find(name); producer != producers_.end())
          pending.push_back(producer->second);
      }
    }
    // The nodes lie in one array, in topological order.
    for (const Node* node : needed) {
      taken_.insert(node);
      loader.nodes.push_back(*node);
      for (const std::string& output : node->outputs) {
        if (!output.empty()) taken_names_.insert(output);
      }
    }
  }

  [[nodiscard]] Names values_that_the_rest_reads() const {
    Names shared;
    std::unordered_set<std::string> seen;
    const auto read = [&](const std::string& name) {
      if (taken_names_.contains(name) && !state_.contains(name) && seen.insert(name).second) shared.push_back(name);
    };
    for (const Node& node : graph_.nodes) {
      if (!taken_.contains(&node)) std::ranges::for_each(names_read_by(node), read);
    }
    for (const ValueInfo& output : graph_.outputs) read(output.name);
    return shared;
  }

  void copy_initializers(Graph& loader) const {
    for (const Initializer& initializer : graph_.initializers) {
      if (read_.contains(initializer.name) || state_.contains(initializer.name))
        loader.initializers.push_back(initializer);
    }
  }

  /// Gives the rest of the model the loader's `results`, of which the first `shared` are those that it reads, and the
  /// first values of state come next. Returns how many of the former became inputs.
  int64_t hand_over(Graph& loader, const ir::Values& results, size_t shared) {
    const std::vector<ValueInfo> outputs = std::exchange(loader.outputs, {});
    for (size_t k = 0; k < shared; ++k) {
      // What is small enough to fold may decide a shape, and a plain weight should still be packed.
      if (const auto* constant = results[k].as<ir::Constant>()) {
        graph_.initializers.push_back({outputs[k].name, constant->tensor});
        continue;
      }
      graph_.inputs.push_back(declare(outputs[k].name, results[k].type()));
      loader.outputs.push_back(outputs[k]);
    }
    const int64_t inputs = std::ssize(loader.outputs);
    for (size_t k = shared; k < outputs.size(); ++k) {
      const std::string& name = outputs[k].name;
      if (const auto pair = std::ranges::find(pairs_, name, &StatePair::input); pair != pairs_.end()) {
        pair->first_value = std::ssize(loader.outputs);
        std::erase_if(graph_.initializers, [&](const Initializer& initializer) { return initializer.name == name; });
        if (std::ranges::count(graph_.inputs, name, &ValueInfo::name) == 0)
          graph_.inputs.push_back(declare(name, results[k].type()));
      }
      loader.outputs.push_back(outputs[k]);
    }
    return inputs;
  }

  Model& model_;
  Graph& graph_;
  std::vector<StatePair>& pairs_;
  std::unordered_map<std::string, const Node*> producers_;
  std::unordered_set<std::string> fed_;
  std::unordered_set<std::string> state_;
  Names first_values_;
  std::unordered_set<const Node*> taken_;
  std::unordered_set<std::string> taken_names_;
  std::unordered_set<std::string> read_;
};

}  // namespace

std::vector<const Node*> find_init_ops(const Graph& graph, const Names& names) {
  std::vector<const Node*> found;
  for (const std::string& name : names) {
    const size_t before = found.size();
    for (const Node& node : graph.nodes) {
      if (node.name == name && !name.empty()) found.push_back(&node);
    }
    for (auto node = graph.nodes.begin(); node != graph.nodes.end() && found.size() == before && !name.empty();
         ++node) {
      if (std::ranges::count(node->outputs, name) > 0) found.push_back(&*node);
    }
    if (found.size() > before) continue;
    throw UserError(fmt::format("the init operation {} is not a node of the main graph", quote(name)),
                    "give the name of a node, or of one of its outputs");
  }
  return found;
}

std::optional<InitOps> split_init_ops(Model& model, const Names& names, std::vector<StatePair>& pairs) {
  if (names.empty() && pairs.empty()) return std::nullopt;
  return Splitter(model, pairs).split(names);
}

}  // namespace onnxc::frontend
