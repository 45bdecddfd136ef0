#include "compiler/frontend/repeats/structure_keys.h"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

#include "compiler/frontend/dependency_order.h"
#include "compiler/frontend/function_index.h"
#include "compiler/frontend/qefficient.h"
#include "compiler/frontend/repeats/random_nodes.h"
#include "compiler/frontend/repeats/set_apart.h"

namespace onnxc::frontend {
namespace {

/// The nodes that the outputs need, in an order that does not depend on the file's.
std::vector<size_t> order_from_outputs(const Graph& graph) {
  std::unordered_map<std::string_view, size_t> producers;
  std::vector<std::vector<size_t>> needs(graph.nodes.size());
  const auto add_producer = [&](std::vector<size_t>& list, const std::string& name) {
    if (const auto found = producers.find(name); found != producers.end()) list.push_back(found->second);
  };
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& input : graph.nodes[i].inputs) add_producer(needs[i], input);
    for (const std::string& capture : captured_names(graph.nodes[i])) add_producer(needs[i], capture);
    for (const std::string& output : graph.nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  std::vector<size_t> roots;
  for (const ValueInfo& output : graph.outputs) add_producer(roots, output.name);
  return dependency_order(needs, roots).order;
}

/// Every list is preceded by its length and every alternative by a tag, so no two structures give the same bytes.
class KeyWriter {
 public:
  KeyWriter(StructureKeys& keys, std::vector<std::string>& captures) : keys_(keys), captures_(captures) {
    constexpr size_t usual_length = 96;
    key_.reserve(usual_length);
  }

  std::string take() { return std::move(key_); }

  void write(int64_t number) { key_.append(reinterpret_cast<const char*>(&number), sizeof number); }
  void write(float number) { write(int64_t{std::bit_cast<int32_t>(number)}); }
  void write(const Tensor& tensor) { write(int64_t{keys_.tensor_number(tensor)}); }
  void write(const AttributeReference& reference) { write(reference.name); }
  void write(const Subgraph& subgraph) { write(*subgraph); }

  void write(const std::string& text) {
    write(std::ssize(text));
    key_ += text;
  }

  template <class Item>
  void write(const std::vector<Item>& items) {
    write(std::ssize(items));
    for (const Item& item : items) write(item);
  }

  /// Exporters number the names of unknown dimensions through the whole model, so those are left out.
  void write(const DeclaredType& type) {
    write(int64_t{static_cast<uint8_t>(type.kind)});
    write(int64_t{type.element_code});
    write(type.shape ? std::ssize(*type.shape) : -1);
    if (type.shape) {
      for (const Dimension& dimension : *type.shape) write(dimension.size.value_or(-1));
    }
    key_ += type.contained ? '<' : '.';
    if (type.contained) write(*type.contained);
  }

  void write(const std::vector<Attribute>& attributes) {
    std::vector<const Attribute*> sorted;
    for (const Attribute& attribute : attributes) sorted.push_back(&attribute);
    std::ranges::sort(sorted, {}, &Attribute::name);
    write(std::ssize(sorted));
    for (const Attribute* attribute : sorted) {
      write(attribute->name);
      key_ += static_cast<char>(attribute->value.index());
      std::visit([&](const auto& value) { write(value); }, attribute->value);
    }
  }

  void write_operator(const Node& node) {
    write(node.op_type);
    if (const std::string_view mark = class_mark(node); !mark.empty()) {
      write(int64_t{-1});
      write(std::string(mark));
    }
    write(node.domain);
    write(node.overload);
    if (is_marked_random(node)) write(node.outputs);
    for (size_t i = 0; i < present_count(node.inputs); ++i) key_ += node.inputs[i].empty() ? '0' : '1';
    key_ += '>';
    // Split and BatchNormalization go by the number of their outputs, named or not.
    for (const std::string& output : node.outputs) key_ += output.empty() ? '0' : '1';
    key_ += '.';
    write(node.attributes);
  }

  void write(const Graph& graph) {
    for (const Initializer& initializer : graph.initializers) constants_[initializer.name] = initializer.value;
    write(std::ssize(graph.inputs));
    for (const ValueInfo& input : graph.inputs) {
      define(input.name);
      write(input.type);
      key_ += constants_.contains(input.name) ? '=' : '.';
      if (constants_.contains(input.name)) write(constants_.at(input.name));
    }
    for (const size_t position : order_from_outputs(graph)) write_inner(graph.nodes[position]);
    key_ += '}';
    write(std::ssize(graph.outputs));
    for (const ValueInfo& output : graph.outputs) {
      write_use(output.name);
      write(output.type);
    }
  }

 private:
  void write_inner(const Node& node) {
    if (auto constant = node.outputs.size() == 1 ? constant_value(node) : std::nullopt) {
      constants_[node.outputs.front()] = *std::move(constant);
      return;
    }
    key_ += 'n';
    write_operator(node);
    for (const std::string& input : node.inputs) {
      if (!input.empty()) write_use(input);
    }
    for (const std::string& output : node.outputs) define(output);
  }

  void define(const std::string& name) { numbers_[name] = next_number_++; }

  void write_use(const std::string& name) {
    if (!numbers_.contains(name)) {
      if (const auto constant = constants_.find(name); constant != constants_.end()) {
        key_ += 'c';
        return write(constant->second);
      }
      captures_.push_back(name);
      numbers_[name] = -std::ssize(captures_);
    }
    key_ += 'v';
    write(numbers_.at(name));
  }

  StructureKeys& keys_;
  std::vector<std::string>& captures_;
  std::string key_;
  std::unordered_map<std::string_view, int64_t> numbers_;
  std::unordered_map<std::string_view, Tensor> constants_;
  int64_t next_number_ = 0;
};

}  // namespace

std::string StructureKeys::node_key(const Node& node, std::vector<std::string>& captures) {
  KeyWriter writer(*this, captures);
  writer.write_operator(node);
  return writer.take();
}

std::string StructureKeys::function_key(const Function& function) {
  std::vector<std::string> captures;
  KeyWriter writer(*this, captures);
  writer.write(function.body);
  writer.write(function.default_attributes);
  writer.write(static_cast<int64_t>(cache_access_of(function)));
  std::vector<std::string> attribute_names = function.attribute_names;
  std::ranges::sort(attribute_names);
  writer.write(attribute_names);
  std::set<std::string_view> domains;
  for_each_node(function.body, [&](const Node& node) { domains.insert(node.domain); });
  for (const std::string_view domain : domains) writer.write(opset_version(function.opsets, domain).value_or(0));
  return writer.take();
}

int32_t StructureKeys::tensor_number(const Tensor& tensor) {
  return tensors_.try_emplace(tensor, static_cast<int32_t>(tensors_.size())).first->second;
}

bool refers_to_attributes(const Node& node) {
  const auto is_reference = [](const Attribute& attribute) {
    return std::holds_alternative<AttributeReference>(attribute.value);
  };
  const auto holds_reference = [](const Graph* graph) {
    return std::ranges::any_of(graph->nodes, refers_to_attributes);
  };
  return std::ranges::any_of(node.attributes, is_reference) || std::ranges::any_of(subgraphs(node), holds_reference);
}

size_t present_count(const std::vector<std::string>& names) {
  size_t count = names.size();
  while (count > 0 && names[count - 1].empty()) --count;
  return count;
}

}  // namespace onnxc::frontend
