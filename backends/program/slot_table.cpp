#include "backends/program/slot_table.h"

#include <algorithm>

#include "compiler/support/error.h"

namespace onnxc::backends {

Slot SlotTable::add_slot(const Facts& facts, int64_t initial_value) {
  facts_.push_back(facts);
  initial_values_.push_back(initial_value);
  return facts_.size() - 1;
}

Slot SlotTable::constant(int64_t value) {
  const auto [entry, is_new] = constants_.try_emplace(value);
  if (is_new) entry->second = add_slot({.is_constant = true}, value);
  return entry->second;
}

std::optional<int64_t> SlotTable::constant_value(Slot slot) const {
  return facts_[slot].is_constant ? std::optional(initial_values_[slot]) : std::nullopt;
}

Slot SlotTable::of(const Dim& dim) {
  if (dim.is_constant()) return constant(dim.value());
  if (const auto known = dims_.find(dim); known != dims_.end()) return known->second;
  Slot sum = zero;
  for (const Term& term : dim.terms()) {
    Slot product = constant(1);
    for (const auto& factor : term.factors) product = apply(Op::multiply, product, of(*factor));
    sum = add(sum, apply(Op::multiply, product, constant(term.coefficient)));
  }
  return dims_[dim] = add(sum, constant(dim.offset()));
}

Slot SlotTable::of(const Atom& atom) {
  const auto binary = [&](Op op) {
    const Slot left = of(atom.left);
    return apply(op, left, of(atom.right));
  };
  switch (atom.kind) {
    case Atom::Kind::floor_div:
      return binary(Op::floor_div);
    case Atom::Kind::mod:
      return binary(Op::mod);
    case Atom::Kind::min:
      return binary(Op::min);
    case Atom::Kind::max:
      return binary(Op::max);
    case Atom::Kind::index:
      bug("a size depends on the loop index {}", atom.number);
    case Atom::Kind::symbol:
      break;
  }
  const auto [entry, is_new] = symbols_.try_emplace(atom.name);
  if (is_new) entry->second = add_slot({.varies = plan_.depends_on_data(Dim::symbol(atom.name, atom.range))}, 0);
  return entry->second;
}

std::optional<Slot> SlotTable::simplify(Op op, Slot left, Slot right) {
  const std::optional<int64_t> a = constant_value(left);
  const std::optional<int64_t> b = constant_value(right);
  if (a && b) {
    int64_t result = 0;
    if (!runtime::apply(op, *a, *b, result)) fail("the model is too large: a size overflows");
    return constant(result);
  }
  if (op == Op::add || op == Op::multiply) {
    const int64_t identity = op == Op::add ? 0 : 1;
    if (a == identity) return right;
    if (b == identity) return left;
  }
  if ((op == Op::min || op == Op::max) && left == right) return left;
  return std::nullopt;
}

Slot SlotTable::apply(Op op, Slot left, Slot right) {
  if (const std::optional<Slot> simpler = simplify(op, left, right)) return *simpler;
  const auto [entry, is_new] = operations_.try_emplace({op, left, right});
  if (!is_new) return entry->second;
  const bool varying = varies(left) || varies(right);
  entry->second = add_slot({.varies = varying}, 0);
  if (varying) facts_.back().varying_operation = varying_operations_.size();
  (varying ? varying_operations_ : shape_operations_).push_back({op, entry->second, left, right});
  return entry->second;
}

void SlotTable::collect_varying(Slot slot, std::vector<uint32_t>& needed) const {
  const std::optional<uint32_t> position = facts_[slot].varying_operation;
  if (!position || std::ranges::find(needed, *position) != needed.end()) return;
  collect_varying(varying_operations_[*position].left, needed);
  collect_varying(varying_operations_[*position].right, needed);
  needed.push_back(*position);
}

}  // namespace onnxc::backends
