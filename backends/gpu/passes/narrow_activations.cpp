// Tensors that must have one type form a class: a value and its reshapes, the arguments of calls and the parameter, a
// result and its calls. A class is narrowed if something asks for it and nothing pins it. Types cannot change in place,
// so every function is then copied.

#include "backends/gpu/passes/narrow_activations.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "backends/gpu/kernels/generators.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/operands.h"
#include "compiler/ir/packing.h"
#include "passes/lower/lower_attention.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using ir::Function;
using ir::Node;
using ir::Value;
using ir::Values;
using enum ElementType;

bool is_widened_half(const Expr& formula) {
  return formula.is(ir::ScalarOp::cast) && formula.type() == f32 && ir::is_half(formula.argument(0).type());
}

Expr narrowed(const Expr& formula, ElementType type) {
  return is_widened_half(formula) && formula.argument(0).type() == type ? formula.argument(0) : cast(formula, type);
}

bool gives_formula(const Node& node) { return node.as<ir::Compute>() != nullptr || is_contraction(node.operation()); }

/// The type that holds all elements of `value` exactly, as far as its formula shows.
ElementType exact_type(Value value) {
  const Node& source = without_reshapes(value).node();
  const Expr formula = gives_formula(source) ? formulas_of(source.operation()).front() : Expr();
  return !formula.empty() && is_widened_half(formula) ? formula.argument(0).type() : value.element();
}

/// The type in which a contraction could take its left operand, which is f32 now. Else f32.
ElementType factor_type(const Node& node, const KernelOptions& options) {
  if (!is_contraction(node.operation()) || node.operand(0).element() != f32) return f32;
  const auto* matmul = node.as<ir::PackedMatMul>();
  if (matmul != nullptr && matmul->format) {
    const ElementType requested = options.precision_of(node);
    return requested != f32 ? requested : exact_type(node.operand(0));
  }
  const bool may_round = matmul != nullptr ? matmul->round_left : node.as<ir::PackedConv>()->round_left;
  const Dim groups = matmul != nullptr ? 1 : node.operand(1).dim(0);
  // Narrow operands come in pairs.
  return may_round && mod(node.operand(0).dim(-1), 2 * groups) == 0 ? node.operand(1).element() : f32;
}

bool is_fixed(Value value) {
  value = without_reshapes(value);
  const auto* parameter = value.as<ir::Parameter>();
  return value.as<ir::Constant>() != nullptr || (parameter != nullptr && parameter->weight);
}

/// Whether a contraction's epilogue may fill in a mask such as -1e9. In `type` that would be infinite, and a softmax
/// over a wholly masked row NaN. A stored mask is told from a bias by having rows.
bool may_apply_mask(const Node& node, ElementType type) {
  const uint64_t rows = index_bit(node.result().rank() - 1) - 1;
  const auto overflows = [&](double value) {
    return std::isfinite(value) && std::abs(value) > ir::largest_finite(type);
  };
  bool found = false;
  for_each_part(formulas_of(node.operation()).front(), [&](const Expr& part) {
    if (part.type() != f32) return;
    if (part.kind() == Expr::Kind::constant) found = found || overflows(part.value().as_double());
    if (part.kind() != Expr::Kind::load || !is_fixed(node.operand(part.operand()))) return;
    const auto* stored = without_reshapes(node.operand(part.operand())).as<ir::Constant>();
    found = found || (stored != nullptr ? std::ranges::any_of(stored->tensor.to_doubles(), overflows)
                                        : (part.index_mask() & rows) != 0);
  });
  return found;
}

class Classes {
 public:
  Classes(const std::vector<Function*>& functions, const KernelOptions& options)
      : entry_(*functions.back()), options_(options) {
    for_each_node(functions, [&](const Node& node) { link(node); });
    for (const Value parameter : entry_.parameters()) of(parameter).is_pinned = true;
    // What a callee gives is widened at the end, rather than kept wide through all its calls.
    for (const Value result : entry_.results()) {
      if (without_reshapes(result).as<ir::Call>() == nullptr) of(result).is_pinned = true;
    }
    for_each_node(functions, [&](const Node& node) { pin(node); });
    for_each_node(functions, [&](const Node& node) { ask_for_factors(node); });
    for_each_node(functions, [&](const Node& node) { ask_for_source(node); });
    for_each_node(functions, [&](const Node& node) { ask_for_result(node); });
    for_each_node(functions, [&](const Node& node) { ask_for_exact(node); });
  }

  ElementType type_of(Value value) {
    const Class& found = of(value);
    return value.element() == f32 && !found.is_pinned ? found.wanted : value.element();
  }

 private:
  struct Class {
    Value parent;
    ElementType wanted = f32;
    bool is_pinned = false;
    bool crosses_calls = false;
    bool is_factor = false;
  };

  static void for_each_node(const std::vector<Function*>& functions, const std::function<void(const Node&)>& visit) {
    for (const Function* function : functions) {
      for (const auto& node : function->nodes()) visit(*node);
    }
  }

  Value root_of(Value value) {
    Value root = value;
    while (classes_[root].parent) root = classes_[root].parent;
    while (value != root) value = std::exchange(classes_[value].parent, root);
    return root;
  }

  Class& of(Value value) { return classes_[root_of(value)]; }

  void join(Value a, Value b, bool crosses_calls) {
    a = root_of(a);
    b = root_of(b);
    if (a != b) classes_[a].parent = b;
    classes_[b].crosses_calls |= classes_[a].crosses_calls || crosses_calls;
  }

  void link(const Node& node) {
    if (node.as<ir::Reshape>() != nullptr) join(node.result(), node.operand(0), false);
    const auto* call = node.as<ir::Call>();
    if (call == nullptr) return;
    for (size_t k = 0; k < node.operands().size(); ++k) {
      // An input of the model is converted for the one call that takes it.
      const bool is_input =
          &node.function() == &entry_ && without_reshapes(node.operand(k)).as<ir::Parameter>() != nullptr;
      if (!is_input || is_fixed(node.operand(k))) join(node.operand(k), call->callee->parameters()[k], true);
    }
    for (const Value result : node.results()) join(result, call->callee->results()[result.index()], true);
  }

  void pin(const Values& values) {
    for (const Value value : values) of(value).is_pinned = true;
  }

  void pin(const Node& node) {
    if (ir::is_any_of<ir::Reshape, ir::Call>(node.operation())) return;
    for (const Function* callee : callees_of(node.operation())) {
      pin(callee->parameters());
      pin(callee->results());
    }
    const bool is_exempt = options_.precision_of(node) != options_.precision;
    if (is_exempt || !(gives_formula(node) || node.as<ir::FusedAttention>() != nullptr)) pin(node.results());
    if (is_exempt || formulas_of(node.operation()).empty()) return pin(node.operands());
    const size_t first = factor_type(node, options_) != f32 ? 1 : 0;
    for (size_t k = first; k < fixed_operands(node.operation()); ++k) pin(Values{node.operand(k)});
  }

  void ask(Value value, ElementType type) {
    Class& found = of(value);
    if (type == f32) return;
    found.is_pinned = found.is_pinned || is_fixed(value) || (found.wanted != f32 && found.wanted != type);
    found.wanted = type;
  }

  void ask_for_factors(const Node& node) {
    if (is_contraction(node.operation())) {
      ask(node.operand(0), factor_type(node, options_));
      const Value left = without_reshapes(node.operand(0));
      const bool is_widened = left.as<ir::Compute>() != nullptr && is_widened_half(left.as<ir::Compute>()->element) &&
                              left.as<ir::Compute>()->element.argument(0).kind() == Expr::Kind::load;
      of(is_widened ? left.operand(0) : left).is_factor = true;
    }
    const auto* attention = node.as<ir::FusedAttention>();
    if (attention == nullptr) return;
    for (const Expr& formula : {attention->key, attention->value}) {
      if (formula.kind() == Expr::Kind::load) ask(node.operand(formula.operand()), options_.precision_of(node));
    }
  }

  /// The importer keeps the results of a 16-bit model wide, and rounds a copy of them for each product.
  void ask_for_source(const Node& node) {
    const auto* compute = node.as<ir::Compute>();
    if (compute == nullptr || !of(node.result()).is_factor) return;
    const Expr& rounded = is_widened_half(compute->element) ? compute->element.argument(0) : compute->element;
    const Expr whole = Expr::load(0, f32, flatten_index(indices_over(compute->shape), compute->shape));
    if (ir::is_half(rounded.type()) && rounded == cast(whole, rounded.type()) &&
        node.operand(0).type().element_count() == product(compute->shape)) {
      ask(node.operand(0), rounded.type());
    }
  }

  void ask_for_result(const Node& node) {
    const ElementType type = options_.precision_of(node);
    if (factor_type(node, options_) != type && node.as<ir::FusedAttention>() == nullptr) return;
    const auto is_wide = [&](Value operand) { return type_of(operand) == f32 && !is_fixed(operand); };
    const auto added = std::span(node.operands()).subspan(fixed_operands(node.operation()));
    if (type == f32 || (is_contraction(node.operation()) && std::ranges::any_of(added, is_wide))) return;
    if (is_contraction(node.operation()) && may_apply_mask(node, type)) return;
    if (!of(node.result()).crosses_calls) ask(node.result(), type);
  }

  /// In a 16-bit model, some tensors are only wide because an operator computes in float32. So is the result of an
  /// attention on narrow values that is rounded as soon as it is read.
  void ask_for_exact(const Node& node) {
    if (!gives_formula(node) || !ir::is_half(exact_type(node.result()))) return;
    const ElementType type = exact_type(node.result());
    if (node.result().element() == f32 && !of(node.result()).crosses_calls) ask(node.result(), type);
    for (const Value operand : node.operands()) {
      const auto* attention = without_reshapes(operand).as<ir::FusedAttention>();
      if (attention != nullptr && is_sole_use(operand) && is_widened_half(attention->value) &&
          attention->value.argument(0).type() == type) {
        ask(operand, type);
      }
    }
  }

  const Function& entry_;
  const KernelOptions& options_;
  ir::ValueMap<Class> classes_;
};

Value converted(Value value, ElementType type) {
  if (value.element() == type) return value;
  ir::Formula formula(value.function(), value.shape());
  return formula.finish(cast(formula.read(value, formula.index()), type));
}

/// Copies functions, callees first, with the types of their classes.
class Copier {
 public:
  Copier(Classes& classes, const KernelOptions& options) : classes_(classes), options_(options) {}

  Function& copy(const Function& source) {
    Function& target = source.module().add_replacement(source);
    for (const Value parameter : source.parameters()) {
      values_[parameter] =
          target.add_parameter({classes_.type_of(parameter), parameter.shape(), parameter.type().container},
                               parameter.as<ir::Parameter>()->weight);
    }
    for (const auto& node : source.nodes()) {
      target.set_origins(node->origins());
      const Values results = copy(*node, target);
      for (const Value result : node->results()) values_[result] = results[result.index()];
    }
    Values results;
    for (const Value result : source.results()) {
      target.set_origins(result.node().origins());
      const bool is_output = &source == source.module().entry;
      results.push_back(is_output ? converted(values_.at(result), result.element()) : values_.at(result));
    }
    target.set_origins({});
    target.set_results(std::move(results));
    target.sweep();
    return *(copies_[&source] = &target);
  }

  /// A GEMV gains nothing from a narrow copy of its row.
  [[nodiscard]] ElementType left_type(const Node& node) const {
    const Value left = node.operand(0);
    const bool has_few_rows = product(std::span(left.shape()).first(left.rank() - 1)).range().max <= most_single_rows;
    const ElementType factor = factor_type(node, options_);
    return factor == f32 || has_few_rows ? classes_.type_of(left) : factor;
  }

 private:
  Values copy(const Node& node, Function& target) {
    ir::Operation operation = node.operation();
    Values operands;
    for (const Value operand : node.operands()) operands.push_back(values_.at(operand));
    for (Function** callee : callees_of(operation)) *callee = copies_.at(*callee);
    if (const auto* call = std::get_if<ir::Call>(&operation)) {
      for (size_t k = 0; k < operands.size(); ++k)
        operands[k] = converted(operands[k], call->callee->parameters()[k].element());
    }
    if (formulas_of(node.operation()).empty()) return target.make_results(std::move(operation), std::move(operands));

    Values fixed(operands.begin(), operands.begin() + static_cast<ptrdiff_t>(fixed_operands(operation)));
    if (factor_type(node, options_) != f32) narrow_factors(node, fixed);
    ir::Formula formula(target, {}, fixed);
    for (Expr* place : formulas_of(operation)) {
      *place = transform(*place, [&](const Expr& part) -> std::optional<Expr> {
        if (part.is(ir::ScalarOp::cast) && ir::is_half(part.type())) return narrowed(part.argument(0), part.type());
        if (part.kind() != Expr::Kind::load) return std::nullopt;
        return cast(formula.read_flat(operands[part.operand()], part.argument(0)), part.type());
      });
    }
    const ElementType type = classes_.type_of(node.result());
    if (auto* attention = std::get_if<ir::FusedAttention>(&operation)) attention->element = type;
    if (gives_formula(node)) *formulas_of(operation).front() = narrowed(*formulas_of(operation).front(), type);
    return target.make_results(std::move(operation), formula.operands());
  }

  /// Panels of one column hold neighbours along the depth side by side, so their pairs are only a reshape away.
  void narrow_factors(const Node& node, Values& fixed) const {
    fixed[0] = converted(fixed[0], left_type(node));
    for (Value& packed : std::span(fixed).subspan(1)) {
      if (fixed[0].element() == f32 || packed.element() == u32) break;
      Shape pairs = packed.shape();
      pairs.end()[-2] = floor_div(pairs.end()[-2], 2);
      pairs.back() = 2;
      packed = passes::reshaped(packed, pairs);
    }
  }

  Classes& classes_;
  const KernelOptions& options_;
  ir::ValueMap<Value> values_;
  std::unordered_map<const Function*, Function*> copies_;
};

void add_with_callees(Function* function, std::vector<Function*>& callees_first) {
  if (std::ranges::count(callees_first, function) > 0) return;
  for (const auto& node : function->nodes()) {
    for (Function* callee : callees_of(node->operation())) add_with_callees(callee, callees_first);
  }
  callees_first.push_back(function);
}

}  // namespace

bool narrow_attention(Function& function, const KernelOptions& options) {
  return options.tensor_cores && passes::rewrite_values(function, [](ir::Value value) {
           const auto* op = value.as<ir::Attention>();
           if (op == nullptr || !ir::is_half(value.element())) return ir::Value();
           passes::remark_applied({value}, "runs as flash attention on tensor cores");
           ir::Formula formula(value.function(), {});
           ir::FusedAttention fused = passes::fused_form(*op, value.node().operands(), formula);
           fused.element = value.element();
           return value.function().make(std::move(fused), formula.operands());
         });
}

bool narrow_activations(ir::Module& module, const KernelOptions& options) {
  if (!options.tensor_cores) return false;
  std::vector<Function*> functions;
  add_with_callees(module.entry, functions);
  Classes classes(functions, options);
  Copier copier(classes, options);
  const auto changes = [&](const std::unique_ptr<Node>& node) {
    if (is_contraction(node->operation()) && copier.left_type(*node) != node->operand(0).element()) return true;
    return std::ranges::any_of(node->results(),
                               [&](ir::Value result) { return classes.type_of(result) != result.element(); });
  };
  if (std::ranges::none_of(functions, [&](const Function* f) { return std::ranges::any_of(f->nodes(), changes); }))
    return false;
  Function* last = nullptr;
  for (const Function* function : functions) last = &copier.copy(*function);
  module.entry = last;
  module.remove_unused_functions();
  return true;
}

}  // namespace onnxc::backends::gpu
