#include "passes/state/update_in_place.h"

#include "compiler/ir/operands.h"

#include <algorithm>
#include <set>
#include <unordered_set>

namespace onnxc::passes {
namespace {

using namespace ir;
using ValueSet = std::unordered_set<Value, ValueHash>;
using NodeSet = std::unordered_set<const Node*>;

/// Moves the nodes after `writer` that do not need it before it, up to `last_reader`. False if a reader needs it.
bool move_readers_before(Function& function, const Node& writer, const NodeSet& readers, size_t last_reader) {
  const auto& nodes = function.nodes();
  NodeSet dependent{&writer};
  std::vector<const Node*> moved;
  const auto place = std::ranges::find(nodes, &writer, &std::unique_ptr<Node>::get);
  for (const auto& node : std::span(place + 1, nodes.begin() + static_cast<ptrdiff_t>(last_reader) + 1)) {
    if (std::ranges::any_of(node->operands(), [&](Value operand) { return dependent.contains(&operand.node()); })) {
      if (readers.contains(node.get()) || node->has_effect()) return false;
      dependent.insert(node.get());
    } else if (node->as<Constant>() == nullptr) {
      moved.push_back(node.get());
    }
  }
  // Sizes that the writer binds are not known before it.
  if (writer.has_effect()) return false;
  // The originals then merge with these copies.
  function.rewrite([&](const Node& node) -> std::optional<Values> {
    if (&node != &writer) return std::nullopt;
    ValueMap<Value> copies;
    for (const Node* original : moved) {
      Values operands = original->operands();
      for (Value& operand : operands) operand = copies.contains(operand) ? copies.at(operand) : operand;
      const Values results = copy_node(function, *original, operands);
      for (const Value result : original->results()) copies[result] = results[result.index()];
    }
    return std::nullopt;
  });
  return true;
}

/// A value is *owned* if its function may overwrite it after its last reader.
class Updater {
 public:
  explicit Updater(const std::vector<Function*>& callees_first) {
    for (const Function* function : callees_first) {
      for (const auto& node : function->nodes()) {
        for (const size_t operand : written_operands(*node)) written_.insert(without_reshapes(node->operand(operand)));
      }
    }
  }

  /// Its callers must have been updated.
  bool update(Function& function) {
    while (!find_writers(function)) {
    }
    for (const auto& node : function.nodes()) tell_callees(*node);
    return function.rewrite([&](const Node& node) -> std::optional<Values> {
      const auto* scatter = node.as<Scatter>();
      if (scatter == nullptr || !given_up_.contains({&node, 0})) return std::nullopt;
      Scatter marked = *scatter;
      marked.in_place = true;
      return Values{function.make(marked, node.operands())};
    });
  }

  void keep(Value parameter) { borrowed_.insert(parameter); }

 private:
  /// Those that the node would overwrite if it might.
  [[nodiscard]] std::vector<size_t> written_operands(const Node& node) const {
    if (node.as<Scatter>() != nullptr) return {0};
    std::vector<size_t> operands;
    const std::vector<Function*> callees = callees_of(node.operation());
    if (callees.empty() || node.as<Loop>() != nullptr) return operands;
    for (size_t k = 0; k < callees.front()->parameters().size(); ++k) {
      const auto writes = [&](const Function* callee) { return written_.contains(callee->parameters()[k]); };
      if (std::ranges::any_of(callees, writes)) operands.push_back(first_argument(node) + k);
    }
    return operands;
  }

  /// Returns false if it had to reorder the function, and must start again.
  bool find_writers(Function& function) {
    given_up_.clear();
    const auto& nodes = function.nodes();
    ValueMap<std::vector<size_t>> readers;
    for (size_t k = 0; k < nodes.size(); ++k) {
      if (nodes[k]->as<Reshape>() != nullptr) continue;
      for (const Value operand : nodes[k]->operands()) readers[without_reshapes(operand)].push_back(k);
    }
    for (const Value result : function.results()) readers[without_reshapes(result)].push_back(nodes.size());
    ValueSet owned;
    std::ranges::copy_if(function.parameters(), std::inserter(owned, owned.end()),
                         [&](Value v) { return !borrowed_.contains(v); });
    for (size_t k = 0; k < nodes.size(); ++k) {
      for (const size_t operand : written_operands(*nodes[k])) {
        const Value value = without_reshapes(nodes[k]->operand(operand));
        const std::vector<size_t>& places = readers.at(value);
        if (!owned.contains(value) || std::ranges::count(places, k) > 1 || places.back() == nodes.size()) continue;
        if (places.back() == k) {
          given_up_.emplace(nodes[k].get(), operand);
          for (const Value result : nodes[k]->results()) owned.insert(result);
        } else if (reorder(function, k, value, places)) {
          return false;
        }
      }
    }
    return true;
  }

  bool reorder(Function& function, size_t writer, Value value, const std::vector<size_t>& places) {
    NodeSet later;
    for (const size_t place : places) {
      if (place <= writer) continue;
      const Node& reader = *function.nodes()[place];
      // Of several writers, the last one has the memory.
      const auto is_value = [&](size_t operand) { return without_reshapes(reader.operand(operand)) == value; };
      if (std::ranges::any_of(written_operands(reader), is_value)) return false;
      later.insert(&reader);
    }
    // Two writers that each read what the other overwrites would change places for ever.
    const Node& node = *function.nodes()[writer];
    return --moves_left_ > 0 && move_readers_before(function, node, later, places.back());
  }

  void tell_callees(const Node& node) {
    for (const Function* callee : callees_of(node.operation())) {
      for (size_t k = 0; k < callee->parameters().size(); ++k) {
        if (!given_up_.contains({&node, first_argument(node) + k})) keep(callee->parameters()[k]);
      }
    }
  }

  /// Only the parameters among these are looked up.
  ValueSet written_;
  /// Parameters that some caller still needs afterwards.
  ValueSet borrowed_;
  /// Of the current function: nodes, and their operands that they may overwrite.
  std::set<std::pair<const Node*, size_t>> given_up_;
  int64_t moves_left_ = 1000;
};

}  // namespace

bool update_in_place(ir::Module& module, std::span<const RetainedTensor> states) {
  const std::vector<Function*> functions = module.functions();
  for (Function* function : functions) function->sweep();
  Updater updater(functions);
  for (int64_t k = 0; k < std::ssize(module.entry->parameters()); ++k) {
    if (std::ranges::count(states, k, &RetainedTensor::parameter) == 0) updater.keep(module.entry->parameters()[k]);
  }
  bool changed = false;
  for (auto function = functions.rbegin(); function != functions.rend(); ++function)
    changed |= updater.update(**function);
  return changed;
}

}  // namespace onnxc::passes
