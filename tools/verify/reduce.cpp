#include "tools/verify/reduce.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "compiler/frontend/export/write_model.h"
#include "compiler/frontend/import/import.h"
#include "compiler/frontend/read/value_file.h"
#include "compiler/support/error.h"
#include "tools/driver/paths.h"

namespace onnxc::driver {
namespace {

using frontend::Graph;
using frontend::Node;
using Names = std::vector<std::string>;
using NameSet = std::set<std::string>;

/// Dropping nodes one at a time takes a compile for each.
constexpr size_t most_nodes_dropped_singly = 40;

Names reads(const Node& node) {
  Names names = frontend::captured_names(node);
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  std::erase(names, "");
  return names;
}

bool any_in(const Names& names, const NameSet& set) {
  return std::ranges::any_of(names, [&](const std::string& name) { return set.contains(name); });
}

/// Drops the nodes, weights and inputs that no output needs.
void prune(Example& example) {
  Graph& graph = example.model.graph;
  NameSet needed;
  for (const auto& output : graph.outputs) needed.insert(output.name);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!any_in(node->outputs, needed)) continue;
    for (std::string& name : reads(*node)) needed.insert(std::move(name));
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return !any_in(node.outputs, needed); });
  std::vector<StoredValue> inputs;
  const auto fed = frontend::fed_inputs(graph);
  for (size_t k = 0; k < fed.size(); ++k) {
    if (needed.contains(fed[k]->name)) inputs.push_back(example.inputs[k]);
  }
  example.inputs = std::move(inputs);
  const auto unneeded = [&](const auto& value) { return !needed.contains(value.name); };
  std::erase_if(graph.inputs, unneeded);
  std::erase_if(graph.initializers, unneeded);
  graph.value_infos.clear();
}

/// The results of the nodes that `inside` picks which are outputs, or which the other nodes read.
Names leaving(const Graph& graph, const std::function<bool(size_t)>& inside) {
  NameSet wanted;
  for (const auto& output : graph.outputs) wanted.insert(output.name);
  for (size_t k = 0; k < graph.nodes.size(); ++k) {
    if (inside(k)) continue;
    for (std::string& name : reads(graph.nodes[k])) wanted.insert(std::move(name));
  }
  Names names;
  for (size_t k = 0; k < graph.nodes.size(); ++k) {
    for (const std::string& name : graph.nodes[k].outputs) {
      if (inside(k) && wanted.contains(name)) names.push_back(name);
    }
  }
  return names;
}

Example first_nodes(const Example& example, size_t count) {
  return with_outputs(example, leaving(example.model.graph, [&](size_t k) { return k < count; }));
}

frontend::DeclaredType declared_type(const StoredValue& value) {
  if (value.kind != StoredValue::Kind::tensor) fail("a model is cut only at tensors");
  const Tensor& tensor = value.tensor;
  frontend::DeclaredType type{.kind = frontend::DeclaredType::Kind::tensor,
                              .element_code = static_cast<int32_t>(tensor.type()),
                              .shape = std::vector<frontend::Dimension>()};
  for (const int64_t size : tensor.shape()) type.shape->push_back({.size = size});
  return type;
}

/// The values that depend on the elements of an input, and not just on weights and shapes.
NameSet varying_values(const Graph& graph) {
  NameSet varying;
  for (const auto* input : frontend::fed_inputs(graph)) varying.insert(input->name);
  for (const Node& node : graph.nodes) {
    if (node.op_type == "Shape" || node.op_type == "Size" || !any_in(reads(node), varying)) continue;
    varying.insert(node.outputs.begin(), node.outputs.end());
  }
  return varying;
}

/// Replaces the nodes from `first` up to `end` with their results: inputs, or weights for those that do not vary.
Example without_nodes(Example example, size_t first, size_t end) {
  Graph& graph = example.model.graph;
  const Names names = leaving(graph, [&](size_t k) { return k >= first && k < end; });
  const std::vector<StoredValue> values = interpret(with_outputs(example, names));
  const NameSet varying = varying_values(graph);
  graph.nodes.erase(graph.nodes.begin() + ptrdiff_t(first), graph.nodes.begin() + ptrdiff_t(end));
  for (size_t k = 0; k < names.size(); ++k) {
    const frontend::ValueInfo input{names[k], declared_type(values[k])};
    const bool varies = varying.contains(names[k]);
    if (varies || example.model.ir_version < frontend::first_ir_with_defaults) {
      graph.inputs.push_back(input);
    }
    if (varies) {
      example.inputs.push_back(values[k]);
    } else {
      graph.initializers.push_back({names[k], values[k].tensor});
    }
  }
  prune(example);
  return example;
}

/// A number in (`low`, `high`] that passes the test while the one before it does not, given that `high` passes.
size_t bisect(size_t low, size_t high, const std::function<bool(size_t)>& passes) {
  while (high - low > 1) {
    const size_t middle = low + (high - low) / 2;
    (passes(middle) ? high : low) = middle;
  }
  return high;
}

class Reducer {
 public:
  Reducer(Example example, const FaultTest& fault) : best_(std::move(example)), fault_(fault) {}

  Reduction run() && {
    wrong_output_ = fault_(best_);
    keep_wrong_output();
    if (nodes().empty()) return {"", std::move(best_)};
    const Example whole = best_;
    const size_t count =
        bisect(0, nodes().size(), [&](size_t kept) { return adopt([&] { return first_nodes(whole, kept); }); });
    keep_wrong_output();
    drop_early_nodes();
    return {frontend::describe(whole.model.graph.nodes[count - 1]), std::move(best_)};
  }

 private:
  [[nodiscard]] const std::vector<Node>& nodes() const { return best_.model.graph.nodes; }

  /// Takes what `make` gives if it has the fault. A part of a model need not compile.
  bool adopt(const std::function<Example()>& make) {
    try {
      Example candidate = make();
      std::optional<std::string> wrong = fault_(candidate);
      if (!wrong) return false;
      best_ = std::move(candidate);
      wrong_output_ = std::move(wrong);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void keep_wrong_output() {
    if (wrong_output_) adopt([&] { return with_outputs(best_, {*wrong_output_}); });
  }

  void drop_early_nodes() {
    const Example whole = best_;
    bisect(0, nodes().size(), [&](size_t count) { return !adopt([&] { return without_nodes(whole, 0, count); }); });
    if (nodes().size() > most_nodes_dropped_singly) return;
    for (size_t k = 0; k + 1 < nodes().size();) {
      if (!adopt([&] { return without_nodes(best_, k, k + 1); })) ++k;
    }
  }

  Example best_;
  std::optional<std::string> wrong_output_;
  const FaultTest& fault_;
};

}  // namespace

std::vector<StoredValue> interpret(const Example& example) {
  return interpret(*import_for(example.model, example.inputs), example.inputs);
}

Example with_outputs(Example example, const Names& names) {
  const auto earlier = std::exchange(example.model.graph.outputs, {});
  for (const std::string& name : names) {
    const auto declared = std::ranges::find(earlier, name, &frontend::ValueInfo::name);
    example.model.graph.outputs.push_back(declared == earlier.end() ? frontend::ValueInfo{name} : *declared);
  }
  prune(example);
  return example;
}

Reduction reduce(Example example, const FaultTest& fault) { return Reducer(std::move(example), fault).run(); }

void write_example(Example example, const std::vector<StoredValue>& outputs, const std::string& folder,
                   const Names& protected_paths) {
  Graph& graph = example.model.graph;
  const std::string data = folder + "/test_data_set_0";
  const auto path = [&](std::string_view role, size_t k) { return fmt::format("{}/{}_{}.pb", data, role, k); };
  for (size_t k = 0; k < std::max(example.inputs.size(), outputs.size()); ++k) {
    for (const char* role : {"input", "output"}) refuse_overwriting(path(role, k), protected_paths);
  }
  refuse_overwriting(folder + "/model.onnx", protected_paths);
  std::error_code error;
  std::filesystem::create_directories(data, error);
  if (error) fail("{}: cannot make the folder: {}", data, error.message());

  for (size_t k = 0; k < outputs.size(); ++k) {
    if (outputs[k].kind == StoredValue::Kind::tensor) graph.outputs[k].type = declared_type(outputs[k]);
  }
  frontend::write_model(example.model, folder + "/model.onnx", {.protected_paths = protected_paths});
  const auto write = [&](std::string_view role, const std::vector<StoredValue>& values, const auto& name_of) {
    size_t k = 0;
    for (; k < values.size(); ++k) frontend::write_value_file(path(role, k), name_of(k), values[k]);
    // An earlier example may have had more of them.
    for (; std::filesystem::exists(path(role, k), error); ++k) {
      refuse_overwriting(path(role, k), protected_paths);
      std::filesystem::remove(path(role, k), error);
    }
  };
  write("input", example.inputs, [&](size_t k) { return frontend::fed_inputs(graph)[k]->name; });
  write("output", outputs, [&](size_t k) { return graph.outputs[k].name; });
}

}  // namespace onnxc::driver
