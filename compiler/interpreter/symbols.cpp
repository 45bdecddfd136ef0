#include "compiler/interpreter/symbols.h"

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::interpreter {

void Symbols::bind(const Dim& symbol, int64_t value) {
  const Atom* atom = symbol.as_atom();
  ONNXC_ASSERT(atom != nullptr && atom->kind == Atom::Kind::symbol);
  if (value < atom->range.min || value > atom->range.max) {
    fail("{} is {}, but must be from {} to {}", quote(atom->name), value, atom->range.min, atom->range.max);
  }
  values_[atom->name] = value;
}

int64_t Symbols::value_of(const Atom& symbol) const {
  const auto found = values_.find(symbol.name);
  if (symbol.kind != Atom::Kind::symbol || found == values_.end()) bug("{} has no value yet", quote(symbol.name));
  return found->second;
}

int64_t Symbols::value_of(const Dim& dim) const {
  return evaluate(dim, [this](const Atom& symbol) { return value_of(symbol); });
}

std::vector<int64_t> Symbols::values_of(std::span<const Dim> dims) const {
  std::vector<int64_t> values;
  for (const Dim& dim : dims) values.push_back(value_of(dim));
  return values;
}

}  // namespace onnxc::interpreter
