#include "compiler/ir/function.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/infer.h"
#include "compiler/ir/module.h"
#include "compiler/support/error.h"
#include "compiler/support/hash.h"

namespace onnxc::ir {
namespace {

/// Attributes mostly show in the types; those that tell many operand-less nodes apart are hashed too.
uint64_t hash_of(const Node& node) {
  uint64_t hash = node.operation().index();
  for (const Value operand : node.operands()) hash = hash_combine(hash, ValueHash()(operand));
  for (const Type& type : node.types()) {
    for (const Dim& dim : type.shape) hash = hash_combine(hash, dim.hash());
  }
  for (const Expr& formula : formulas_of(node.operation())) hash = hash_combine(hash, formula.hash());
  if (const auto* constant = node.as<Constant>()) {
    // A large weight equals another only by address, so that comparing pages nothing in.
    constexpr size_t largest_compared = 4096;
    const std::span bytes = constant->tensor.bytes();
    const bool large = bytes.size() > largest_compared;
    return hash_combine(hash, large ? reinterpret_cast<uintptr_t>(bytes.data()) : constant->tensor.hash());
  }
  if (const auto* check = node.as<Check>()) return hash_combine(check->left.hash(), check->right.hash());
  const std::vector<Dim>* dims = nullptr;
  if (const auto* source = node.as<Dims>()) dims = &source->values;
  if (const auto* slice = node.as<Slice>()) dims = &slice->starts;
  for (size_t k = 0; dims != nullptr && k < dims->size(); ++k) hash = hash_combine(hash, (*dims)[k].hash());
  return hash;
}

void add_origins(Origins& origins, const Origins& more) {
  // A kernel fused from a very long chain need not name all of it.
  constexpr size_t most_origins = 256;
  for (const Origin& one : more) {
    if (origins.size() < most_origins && std::ranges::find(origins, one) == origins.end()) origins.push_back(one);
  }
}

}  // namespace

Values Node::results() const {
  Values values;
  for (int k = 0; k < std::ssize(types_); ++k) values.push_back(result(k));
  return values;
}

bool Node::has_effect() const {
  return as<Constant>() == nullptr && (as<Check>() != nullptr || !symbols_bound_by(operation_).empty());
}

Value Function::add_parameter(Type type, bool weight) {
  Node& node = *parameter_nodes_.emplace_back(std::make_unique<Node>());
  node.function_ = this;
  node.types_ = {type};
  node.operation_ = Parameter{std::move(type), weight};
  node.uses_ = {0};
  return parameters_.emplace_back(node.result());
}

void Function::set_weight(Value parameter, bool weight) {
  ONNXC_ASSERT(&parameter.function() == this);
  std::get<Parameter>(parameter.node().operation_).weight = weight;
}

void Function::remove_parameter(size_t position) {
  parameters_.erase(parameters_.begin() + static_cast<ptrdiff_t>(position));
  parameter_nodes_.erase(parameter_nodes_.begin() + static_cast<ptrdiff_t>(position));
}

Values Function::make_results(Operation operation, Values operands) {
  std::vector<const Type*> operand_types;
  for (const Value operand : operands) {
    ONNXC_ASSERT(operand && &operand.function() == this);
    operand_types.push_back(&operand.type());
  }
  auto node = std::make_unique<Node>();
  node->types_ = infer_types(operation, operand_types);
  const bool constant = std::holds_alternative<Constant>(operation);
  if (module_->folder != nullptr && node->types_.size() == 1 && !constant) {
    if (const std::optional<Value> folded = module_->folder(*this, operation, operands, node->types_.front())) {
      return {*folded};
    }
  }
  node->function_ = this;
  node->operation_ = std::move(operation);
  node->operands_ = std::move(operands);
  node->uses_.resize(node->types_.size());
  const uint64_t hash = hash_of(*node);
  if (const Node* equal = find_equal(*node, hash)) return equal->results();
  if (!constant) node->origins_ = origins_;
  Values results = node->results();
  place(std::move(node), hash);
  return results;
}

Value Function::make(Operation operation, Values operands) {
  const Values results = make_results(std::move(operation), std::move(operands));
  ONNXC_ASSERT(results.size() == 1);
  return results.front();
}

Origins Function::set_origins(Origins origins) { return std::exchange(origins_, std::move(origins)); }

Node* Function::find_equal(const Node& node, uint64_t hash) const {
  const auto [first, last] = by_hash_.equal_range(hash);
  for (auto entry = first; entry != last; ++entry) {
    Node* other = entry->second;
    if (other->operands_ != node.operands_) continue;
    // One failing check is enough, whatever its message.
    const auto *check = node.as<Check>(), *earlier = other->as<Check>();
    if (check != nullptr && earlier != nullptr) {
      if (check->left == earlier->left && check->right == earlier->right && check->at_most == earlier->at_most) {
        return other;
      }
    } else if (other->operation_ == node.operation_ && other->types_ == node.types_) {
      return other;
    }
  }
  return nullptr;
}

void Function::place(std::unique_ptr<Node> node, uint64_t hash) {
  by_hash_.emplace(hash, node.get());
  nodes_.push_back(std::move(node));
}

void Function::add_uses(Value value, int count) {
  std::vector<std::pair<Value, int>> pending{{value, count}};
  while (!pending.empty()) {
    const auto [used, times] = pending.back();
    pending.pop_back();
    Node& node = used.node();
    node.uses_[used.index()] += times;
    if (times == 0 || std::exchange(node.live_, true)) continue;
    for (const Value operand : node.operands_) pending.emplace_back(operand, 1);
  }
}

void Function::keep_effect(Node& node) {
  if (!node.has_effect() || std::exchange(node.live_, true)) return;
  for (const Value operand : node.operands_) add_uses(operand, 1);
}

Origins Function::release(Node& root) {
  Origins origins;
  std::vector<Node*> pending{&root};
  while (!pending.empty()) {
    Node& node = *pending.back();
    pending.pop_back();
    node.live_ = false;
    if (!node.origins_.empty()) {
      const Origins later = std::exchange(origins, node.origins_);
      add_origins(origins, later);
    }
    // A dead node stays until the sweep, and each link of a fused chain would hold the names of all before it.
    constexpr size_t most_origins_of_dead = 8;
    if (&node != &root && node.origins_.size() > most_origins_of_dead)
      node.origins_ = Origins(node.origins_.end() - most_origins_of_dead, node.origins_.end());
    for (const Value operand : node.operands_) {
      Node& producer = operand.node();
      --producer.uses_[operand.index()];
      const bool unused = std::ranges::all_of(producer.uses_, [](int uses) { return uses == 0; });
      if (unused && !producer.has_effect()) pending.push_back(&producer);
    }
  }
  return origins;
}

void Function::replace(Node& node, const Values& replacements, size_t first_new, ValueMap<Value>& replaced) {
  ONNXC_ASSERT(replacements.size() == node.types_.size());
  for (int k = 0; k < std::ssize(replacements); ++k) {
    if (replacements[k].type() != node.types_[k]) {
      bug("a {} of type {} was replaced by a value of type {}", name_of(node.operation_), node.types_[k].to_string(),
          replacements[k].type().to_string());
    }
    add_uses(replacements[k], std::exchange(node.uses_[k], 0));
    replaced[node.result(k)] = replacements[k];
  }
  const Origins origins = release(node);
  if (origins.size() == node.origins_.size()) return;
  for (size_t k = first_new; k < nodes_.size(); ++k) {
    Node& made = *nodes_[k];
    // Nodes that were copied from elsewhere have origins of their own.
    if (made.origins_ == node.origins_ && made.as<Constant>() == nullptr) made.origins_ = origins;
  }
}

bool Function::rewrite(const Rule& rule) {
  sweep();
  const size_t count = nodes_.size();
  // Constants move to the front and stay there. In a deep model they are most of the entry function.
  const auto is_constant = [](const Node& node) { return node.as<Constant>() != nullptr; };
  std::vector<std::unique_ptr<Node>> old_nodes;
  for (std::unique_ptr<Node>& node : std::exchange(nodes_, {}))
    (is_constant(*node) ? nodes_ : old_nodes).push_back(std::move(node));
  std::erase_if(by_hash_, [&](const auto& entry) { return !is_constant(*entry.second); });
  const Origins outer_origins = origins_;
  ValueMap<Value> replaced;
  const auto update = [&](Values& values) {
    for (Value& value : values) {
      if (const auto found = replaced.find(value); found != replaced.end()) value = found->second;
    }
  };
  bool changed = false;
  for (std::unique_ptr<Node>& node : old_nodes) {
    update(node->operands_);
    const size_t first_new = nodes_.size();
    origins_ = node->origins_;
    const uint64_t hash = hash_of(*node);
    const Node* equal = find_equal(*node, hash);
    const std::optional<Values> replacements = equal != nullptr ? equal->results() : rule(*node);
    for (size_t k = first_new; k < nodes_.size(); ++k) keep_effect(*nodes_[k]);
    if (!replacements || (!replacements->empty() && *replacements == node->results())) {
      place(std::move(node), hash);
      continue;
    }
    // A rule that only made the same node again has changed nothing.
    const bool remade = nodes_.size() == first_new + 1 && *replacements == nodes_.back()->results() &&
                        nodes_.back()->operands_ == node->operands_ && nodes_.back()->operation_ == node->operation_;
    changed = changed || !remade;
    replace(*node, *replacements, first_new, replaced);
  }
  update(results_);
  origins_ = outer_origins;
  if (!replaced.empty() || nodes_.size() != count || changed) sweep();
  return changed;
}

void Function::reorder(std::span<const size_t> order) {
  ONNXC_ASSERT(order.size() == nodes_.size());
  std::vector<std::unique_ptr<Node>> old_nodes = std::exchange(nodes_, {});
  for (const size_t position : order) nodes_.push_back(std::move(old_nodes[position]));
}

void Function::sweep() {
  for (const auto* list : {&parameter_nodes_, &nodes_}) {
    for (const std::unique_ptr<Node>& node : *list) {
      std::ranges::fill(node->uses_, 0);
      node->live_ = false;
    }
  }
  for (const Value result : results_) ++result.node().uses_[result.index()];
  bool any_dead = false;
  for (auto place = nodes_.rbegin(); place != nodes_.rend(); ++place) {
    Node& node = **place;
    node.live_ = std::ranges::any_of(node.uses_, [](int uses) { return uses > 0; }) || node.has_effect();
    any_dead = any_dead || !node.live_;
    for (size_t k = 0; node.live_ && k < node.operands_.size(); ++k)
      ++node.operands_[k].node().uses_[node.operands_[k].index()];
  }
  if (!any_dead) return;
  std::erase_if(by_hash_, [](const auto& entry) { return !entry.second->live_; });
  std::erase_if(nodes_, [](const std::unique_ptr<Node>& node) { return !node->live_; });
}

Values copy_node(Function& target, const Node& node, Values operands) {
  Origins outer = target.set_origins(node.origins());
  Values results = target.make_results(node.operation(), std::move(operands));
  target.set_origins(std::move(outer));
  return results;
}

Values inline_body(Function& target, const Function& source, std::span<const Value> arguments, const Origin* call) {
  ONNXC_ASSERT(&target != &source && arguments.size() == source.parameters().size());
  ValueMap<Value> copies;
  for (size_t k = 0; k < arguments.size(); ++k) copies[source.parameters()[k]] = arguments[k];
  const auto copies_of = [&](Values values) {
    for (Value& value : values) value = copies.at(value);
    return values;
  };
  Origins outer = target.set_origins({});
  for (const std::unique_ptr<Node>& node : source.nodes()) {
    target.set_origins(call == nullptr ? node->origins() : inside(*call, node->origins()));
    const Values results = target.make_results(node->operation(), copies_of(node->operands()));
    for (int k = 0; k < std::ssize(results); ++k) copies[node->result(k)] = results[k];
  }
  target.set_origins(std::move(outer));
  return copies_of(source.results());
}

}  // namespace onnxc::ir
