#include "compiler/ir/ops.h"

#include <type_traits>

namespace onnxc::ir {
namespace {

template <class AnyOperation, class Visitor>
void for_each_field(AnyOperation& operation, const Visitor& visitor) {
  std::visit([&](auto& op) { std::apply([&](auto&... field) { (visitor(field), ...); }, op.fields()); }, operation);
}

/// The addresses of the fields that have the type `Field` and are not empty.
template <class Field, class AnyOperation>
std::vector<Field*> fields_of_type(AnyOperation& operation) {
  std::vector<Field*> found;
  for_each_field(operation, [&](auto& field) {
    if constexpr (std::is_same_v<decltype(field), Field&>) {
      if (field != Field()) found.push_back(&field);
    }
  });
  return found;
}

template <class Field>
std::vector<Field> copies_of_fields(const Operation& operation) {
  std::vector<Field> copies;
  for (const Field* field : fields_of_type<const Field>(operation)) copies.push_back(*field);
  return copies;
}

struct Substituter {
  const Substitution& replacement;

  void operator()(Dim& dim) const { dim = substitute(dim, replacement); }
  void operator()(Type& type) const { (*this)(type.shape); }
  void operator()(Expr& expr) const {
    if (!expr.empty()) expr = substitute(expr, replacement);
  }
  template <class T>
  void operator()(std::vector<T>& items) const {
    for (T& item : items) (*this)(item);
  }
  void operator()(auto& /*other*/) const {}
};

}  // namespace

std::vector<Compute> inputs_of(const FusedAttention& attention) {
  const Dim& queries = attention.shape.end()[-2];
  std::vector<Compute> inputs;
  const auto add = [&](const Expr& element, const Dim& rows, const Dim& columns) {
    Shape& shape = inputs.emplace_back(Compute{attention.shape, element}).shape;
    shape.end()[-2] = rows;
    shape.back() = columns;
  };
  add(attention.query, queries, attention.depth);
  add(attention.key, attention.keys, attention.depth);
  add(attention.value, attention.keys, attention.shape.back());
  if (!attention.bias.empty()) add(attention.bias, queries, attention.keys);
  if (!attention.mask.empty()) add(attention.mask, queries, attention.keys);
  return inputs;
}

std::string_view name_of(const Operation& operation) {
  return std::visit([](const auto& op) { return op.name; }, operation);
}

std::vector<Function**> callees_of(Operation& operation) { return fields_of_type<Function*>(operation); }
std::vector<Function*> callees_of(const Operation& operation) { return copies_of_fields<Function*>(operation); }
std::vector<Expr*> formulas_of(Operation& operation) { return fields_of_type<Expr>(operation); }
std::vector<Expr> formulas_of(const Operation& operation) { return copies_of_fields<Expr>(operation); }

std::vector<Dim> symbols_bound_by(const Operation& operation) {
  if (const auto* bind = std::get_if<Bind>(&operation)) return {bind->symbol};
  if (const auto* branch = std::get_if<If>(&operation)) return branch->binds;
  if (const auto* loop = std::get_if<Loop>(&operation)) return loop->binds;
  return {};
}

Operation substitute(Operation operation, const Substitution& replacement) {
  for_each_field(operation, Substituter{replacement});
  return operation;
}

}  // namespace onnxc::ir
