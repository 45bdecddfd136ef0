#include "compiler/ir/print.h"

#include <cmath>
#include <map>
#include <set>

#include "compiler/ir/fields.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::ir {
namespace {

constexpr int64_t largest_printed = 64;

std::string number_text(Scalar value) {
  if (is_signed_integer(value.type())) return std::to_string(value.as_int());
  if (!is_float(value.type())) return std::to_string(value.bits());
  const double real = value.as_double();
  if (std::isnan(real)) {
    return value == Scalar::from_double(value.type(), NAN) ? "nan" : fmt::format("0x{:x}", value.bits());
  }
  return value.type() == ElementType::f64 ? fmt::format("{}", real) : fmt::format("{}", static_cast<float>(real));
}

/// The extents of loop indices, by number.
using Extents = std::map<int64_t, Dim>;

void collect_indices(const Dim& dim, Extents& extents) {
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->index_mask == 0) continue;
      if (atom->kind == Atom::Kind::index) extents.emplace(atom->number, atom->left);
      collect_indices(atom->left, extents);
      collect_indices(atom->right, extents);
    }
  }
}

std::string declarations(const Extents& extents) {
  const auto declare = [](const auto& entry) { return fmt::format("${} < {}", entry.first, entry.second.to_string()); };
  return extents.empty() ? "" : join(extents, ", ", declare) + " | ";
}

/// Names each part that is used twice, so that the text is as long as the formula is large.
class FormulaPrinter {
 public:
  std::string print(const Expr& formula) {
    for_each_part(formula, [&](const Expr& part) {
      for (const Expr& argument : part.arguments()) ++uses_[argument];
      if (part.kind() == Expr::Kind::dim) collect_indices(part.dim(), extents_);
    });
    // Reductions side by side share index numbers, so each declares its own.
    extents_.erase(extents_.lower_bound(first_reduction_index), extents_.end());
    const std::string result = text(formula);
    return "{" + declarations(extents_) + definitions_ + result + "}";
  }

 private:
  std::string text(const Expr& part) {
    if (const auto found = names_.find(part); found != names_.end()) return found->second;
    std::string spelled = spell(part);
    if (uses_[part] < 2 || part.arguments().empty()) return spelled;
    const std::string name = fmt::format("#{}", names_.size());
    definitions_ += fmt::format("{} = {}; ", name, spelled);
    return names_[part] = name;
  }

  [[nodiscard]] std::string dim_text(const Dim& dim) const {
    Extents own;
    collect_indices(dim, own);
    std::erase_if(own, [&](const auto& entry) {
      return extents_.contains(entry.first) && extents_.at(entry.first) == entry.second;
    });
    return "[" + declarations(own) + dim.to_string() + "]";
  }

  std::string spell(const Expr& part) {
    const std::string arguments = join(part.arguments(), ", ", [&](const Expr& argument) { return text(argument); });
    const std::string_view type = short_name(part.type());
    switch (part.kind()) {
      case Expr::Kind::constant:
        return fmt::format("{}{{{}}}", type, number_text(part.value()));
      case Expr::Kind::dim:
        return dim_text(part.dim());
      case Expr::Kind::load:
        return fmt::format("load.{}({}, {})", type, part.operand(), arguments);
      case Expr::Kind::apply:
        if (part.op() != ScalarOp::cast && part.op() != ScalarOp::bitcast) {
          return fmt::format("{}({})", name_of(part.op()), arguments);
        }
        return fmt::format("{}.{}({})", name_of(part.op()), type, arguments);
      case Expr::Kind::reduce:
        return fmt::format("reduce.{}(${} < {}, {})", name_of(part.reduce_kind()), part.bound_index(),
                           part.extent().to_string(), arguments);
      case Expr::Kind::checked:
        return fmt::format("checked({}, {})", arguments, quote(part.message()));
      case Expr::Kind::accumulator:
        break;
    }
    const std::string name = part.operand() == 0 ? "accumulator" : "second_accumulator";
    return part.type() == ElementType::f32 ? name : fmt::format("{}.{}", name, type);
  }

  Extents extents_;
  std::unordered_map<Expr, int, ExprHash> uses_;
  std::unordered_map<Expr, std::string, ExprHash> names_;
  std::string definitions_;
};

struct FieldText {
  const PrintOptions& options;

  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(const std::string& text) const { return quote(text); }
  std::string operator()(ElementType type) const { return std::string(short_name(type)); }
  std::string operator()(ScalarOp op) const { return std::string(name_of(op)); }
  std::string operator()(ReduceKind kind) const { return std::string(name_of(kind)); }
  std::string operator()(const Dim& dim) const { return dim.to_string(); }
  std::string operator()(const Type& type) const { return type.to_string(); }
  std::string operator()(const Expr& formula) const { return FormulaPrinter().print(formula); }
  std::string operator()(const Function* function) const { return "@" + function->name(); }

  std::string operator()(const BlockFormat& format) const {
    return fmt::format("[{}, {}, {}, {}{}{}]", format.panel, format.bits, format.block, short_name(format.scale),
                       format.zero_point ? ", " + (*this)(*format.zero_point) : "",
                       format.levels.empty() ? "" : " | " + (*this)(format.levels));
  }

  template <class T>
  std::string operator()(const std::optional<T>& value) const {
    return (*this)(value.value());
  }

  template <class T>
  std::string operator()(const std::vector<T>& items) const {
    return "[" + join(items, ", ", *this) + "]";
  }

  std::string operator()(const Tensor& tensor) const {
    std::string text = (*this)(tensor.type()) + (tensor.shape().empty() ? "" : (*this)(tensor.shape())) + "{";
    if (tensor.size() > largest_printed && !options.large_constants) return text + "...}";
    if (tensor.type() == ElementType::string) return text + join(tensor.strings(), ", ", *this) + "}";
    for (int64_t i = 0; i < tensor.size(); ++i) text += (i == 0 ? "" : ", ") + number_text(tensor.at(i));
    return text + "}";
  }
};

/// A Map goes by the name of its scalar operation. Attributes that have their default value are left out.
std::string operation_text(const Operation& operation, const std::string& operands, const PrintOptions& options) {
  const FieldText to_text{options};
  if (const auto* constant = std::get_if<Constant>(&operation)) return to_text(constant->tensor);
  if (const auto* map = std::get_if<Map>(&operation)) {
    const bool converts = map->op == ScalarOp::cast || map->op == ScalarOp::bitcast;
    return to_text(map->op) + operands + (converts ? " target=" + to_text(map->target) : "");
  }
  std::string text = std::string(name_of(operation)) + operands;
  const auto append = [&]<class T>(std::string_view name, const T& field, const T& by_default) {
    if (std::is_enum_v<T> || field != by_default) text += fmt::format(" {}={}", name, to_text(field));
  };
  std::visit([&](const auto& op) { for_each_named_field(op, append); }, operation);
  return text;
}

/// Declares each abbreviated size in the module, after those that it mentions.
std::string abbreviations_in(const Module& module) {
  std::string text;
  std::set<std::string> declared;
  const Substitution declare = [&](const Atom& atom) -> std::optional<Dim> {
    if (!atom.abbreviation || !declared.insert(atom.name).second) return std::nullopt;
    for (const Dim& operand : {atom.left, atom.right}) substitute(operand, declare);
    text += fmt::format("symbol {} = {}\n", atom.name, definition_of(atom));
    return std::nullopt;
  };
  for (const Function* function : module.functions()) {
    for (const Value parameter : function->parameters()) substitute(parameter.node().operation(), declare);
    for (const auto& node : function->nodes()) {
      substitute(node->operation(), declare);
      for (const Type& type : node->types()) substitute(Parameter{type}, declare);
    }
  }
  return text;
}

}  // namespace

std::string print(const Operation& operation, const PrintOptions& options) {
  return operation_text(operation, "", options);
}

std::string print(const Function& function, const PrintOptions& options) {
  ValueMap<size_t> numbers;
  const auto name = [&](Value value) {
    return fmt::format("%{}", numbers.emplace(value, numbers.size()).first->second);
  };
  const auto declare = [&](Value parameter) {
    return (parameter.as<Parameter>()->weight ? "weight " : "") + name(parameter) + ": " + parameter.type().to_string();
  };
  std::string text = fmt::format("func @{}({}) {{\n", function.name(), join(function.parameters(), ", ", declare));
  for (const auto& node : function.nodes()) {
    const std::string operands = node->operands().empty() ? "" : "(" + join(node->operands(), ", ", name) + ")";
    const bool has_results = !node->types().empty();
    text += has_results ? "  " + join(node->results(), ", ", name) + " = " : "  ";
    text += operation_text(node->operation(), operands, options);
    if (has_results && node->as<Constant>() == nullptr) text += " : " + join(node->types(), ", ", FieldText{options});
    if (options.origins && !node->origins().empty()) text += " from " + join(names_of(node->origins()), ", ", quote);
    text += '\n';
  }
  return text + (function.results().empty() ? "  return" : "  return ") + join(function.results(), ", ", name) +
         "\n}\n";
}

std::string print(const Module& module, const PrintOptions& options) {
  const FieldText to_text{options};
  std::string text;
  for (const Dim& symbol : module.symbols()) {
    const Range range = symbol.range();
    const bool is_size = range == Range{0, largest_dimension};
    text += "symbol " + symbol.to_string() + (is_size ? "" : fmt::format(" in [{}, {}]", range.min, range.max));
    const std::optional<int64_t> typical = symbol.as_atom()->typical;
    text += typical ? fmt::format(" typical {}\n", *typical) : "\n";
  }
  text += abbreviations_in(module);
  for (const Function* function : module.functions()) text += (text.empty() ? "" : "\n") + print(*function, options);
  text += '\n';
  if (module.initializer != nullptr) text += "initializer " + to_text(module.initializer) + "\n";
  if (module.entry != nullptr) {
    text += fmt::format("entry {} inputs={} outputs={}\n", to_text(module.entry), to_text(module.input_names),
                        to_text(module.output_names));
  }
  return text;
}

}  // namespace onnxc::ir
