#include "passes/lower/split_weights.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/interpreter/primitives.h"
#include "compiler/ir/build.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/operands.h"
#include "compiler/support/error.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using ValueSet = std::unordered_set<Value, ValueHash>;

/// A result may be stored if it is at most this many times its operands, which lets float16 widen but keeps quantized
/// weights quantized, or else if it is small.
constexpr int64_t largest_growth = 2;
constexpr int64_t always_stored_bytes = 64 << 10;
/// The interpreter has no fast path for formulas.
constexpr int64_t largest_interpreted_formula = 1 << 18;
/// Multiplications in one product, which take the interpreter about half a second.
constexpr int64_t largest_interpreted_product = 1 << 30;

/// Functions that must keep one signature: the branches of an If. Any other function is alone in its family.
struct Family {
  std::vector<Function*> members;
  /// Takes the original parameters to the added ones.
  Function* initializer = nullptr;
};
using Families = std::unordered_map<const Function*, std::shared_ptr<Family>>;

Families find_families(const std::vector<Function*>& functions) {
  Families families;
  for (Function* function : functions) {
    families[function] = std::make_shared<Family>(Family{{function}});
    for (const std::unique_ptr<Node>& node : function->nodes()) {
      const auto* branch = node->as<If>();
      if (branch == nullptr) continue;
      const std::shared_ptr<Family> kept = families.at(branch->then_branch);
      const std::shared_ptr<Family> merged = families.at(branch->else_branch);
      if (kept == merged) continue;
      for (Function* member : merged->members) {
        kept->members.push_back(member);
        families[member] = kept;
      }
    }
  }
  return families;
}

bool can_run_at_compile_time(const Node& node) {
  if (node.types().size() != 1 || !static_sizes(node.result().shape()) || !is_static(node.operation())) return false;
  if (is_any_of<Constant, Narrow, SplitBytes, Quantize, FitScales, Pack, PackBlocks>(node.operation())) return true;
  const Type& type = node.result().type();
  if (const auto* compute = node.as<Compute>()) {
    if (compute->element.reduction_depth() > 0 || type.element_count().value() > largest_interpreted_formula)
      return false;
  } else if (node.as<Pad>() != nullptr) {
    if (type.element_count().value() > largest_interpreted_formula) return false;
  } else if (is_any_of<MatMul, PackedMatMul>(node.operation())) {
    const int64_t depth = std::max<int64_t>(node.operand(0).dim(-1).value(), 1);
    if (type.element_count().value() > largest_interpreted_product / depth) return false;
  } else if (node.as<Normalize>() != nullptr) {
    if (bit_width(type.element) < 32) return false;
  } else if (!is_any_of<Map, Reshape, Transpose, Slice, Concat, Broadcast, Gather, Resample, Reduce, ArgReduce,
                        Dequantize, Center>(node.operation())) {
    return false;
  }
  int64_t operand_bytes = 0;
  for (const Value operand : node.operands()) operand_bytes += operand.type().bytes().value();
  return type.bytes().value() <= std::max(always_stored_bytes, largest_growth * operand_bytes);
}

/// Whether a lookup in constants has an index out of range. In a branch, that must fail only the runs that get there.
bool fails(const Node& node) {
  const auto is_constant = [](Value operand) { return operand.as<Constant>() != nullptr; };
  if (!std::ranges::all_of(node.operands(), is_constant)) return false;
  bool looks_up = node.as<Gather>() != nullptr;
  for (const Expr& formula : formulas_of(node.operation()))
    for_each_part(formula, [&](const Expr& part) { looks_up |= part.kind() == Expr::Kind::checked; });
  if (!looks_up) return false;
  std::vector<Tensor> operands;
  for (const Value operand : node.operands()) operands.push_back(operand.as<Constant>()->tensor);
  try {
    interpreter::evaluate_static(node.operation(), operands, node.result().type());
    return false;
  } catch (const UserError&) {
    return true;
  }
}

/// The casts that only a reduction reads. They may grow, since only their sums are stored.
ValueSet only_summed(const Function& function) {
  ValueSet casts;
  for (const std::unique_ptr<Node>& node : function.nodes()) {
    if (node->as<Reduce>() == nullptr) continue;
    if (const Value x = node->operand(0); is_map(x, ScalarOp::cast) && x.uses() == 1) casts.insert(x);
  }
  return casts;
}

/// Copies the weight work of `function` into `initializer`, and returns the values that the rest of the function needs
/// from it, each with its copy.
std::vector<std::pair<Value, Value>> copy_weight_work(Function& function, Function& initializer) {
  ValueMap<Value> copies;
  for (size_t k = 0; k < initializer.parameters().size(); ++k) {
    const Value parameter = initializer.parameters()[k];
    if (parameter.as<Parameter>()->weight) copies[function.parameters()[k]] = parameter;
  }
  std::vector<std::pair<Value, Value>> needed;
  ValueSet seen;
  const auto need = [&](Value value) {
    value = without_reshapes(value);
    const bool computed = value.as<Constant>() == nullptr && value.as<Parameter>() == nullptr;
    if (computed && copies.contains(value) && seen.insert(value).second) needed.emplace_back(value, copies.at(value));
  };
  function.sweep();
  const ValueSet summed = only_summed(function);
  for (const std::unique_ptr<Node>& node : function.nodes()) {
    Values operands = node->operands();
    if (std::ranges::all_of(operands, [&](Value v) { return copies.contains(v); }) &&
        (summed.contains(node->result()) || can_run_at_compile_time(*node)) &&
        (&function == function.module().entry || !fails(*node))) {
      for (Value& operand : operands) operand = copies.at(operand);
      copies[node->result()] = copy_node(initializer, *node, operands).front();
    } else {
      std::ranges::for_each(operands, need);
    }
  }
  std::ranges::for_each(function.results(), need);
  return needed;
}

void split(Family& family) {
  Function& first = *family.members.front();
  Module& module = first.module();
  Function& initializer = module.add_function(first.name() + "_initializer");
  for (size_t k = 0; &first != module.entry && k < first.parameters().size(); ++k) {
    const auto is_weight = [&](const Function* member) { return member->parameters()[k].as<Parameter>()->weight; };
    const Type& type = first.parameters()[k].type();
    initializer.add_parameter(type, static_sizes(type.shape) && std::ranges::all_of(family.members, is_weight));
  }
  Values results;
  for (Function* function : family.members) {
    ValueMap<Value> replacements;
    for (const auto& [value, copy] : copy_weight_work(*function, initializer)) {
      results.push_back(copy);
      for (Function* member : family.members) member->add_parameter(value.type(), true);
      replacements[value] = function->parameters().back();
    }
    function->rewrite([&](const Node& node) -> std::optional<Values> {
      const auto found = replacements.find(node.result());
      return found == replacements.end() ? std::nullopt : std::optional(Values{found->second});
    });
  }
  initializer.set_results(results);
  initializer.sweep();
  family.initializer = &initializer;
}

void pass_new_weights(Function& function, Families& families);

/// Splits a family after all the functions that its members call.
const Function& initializer_of(Family& family, Families& families) {
  if (family.initializer == nullptr) {
    for (Function* member : family.members) pass_new_weights(*member, families);
    split(family);
  }
  return *family.initializer;
}

void pass_new_weights(Function& function, Families& families) {
  function.rewrite([&](const Node& node) -> std::optional<Values> {
    const std::vector<Function*> callees = callees_of(node.operation());
    if (callees.empty()) return std::nullopt;
    const Function& initializer = initializer_of(*families.at(callees.front()), families);
    if (initializer.results().empty()) return std::nullopt;
    Values operands = node.operands();
    const Origin* call = node.as<Call>() != nullptr ? call_among(node.origins()) : nullptr;
    const Values added =
        inline_body(function, initializer, std::span(node.operands()).subspan(first_argument(node)), call);
    operands.insert(operands.end(), added.begin(), added.end());
    return function.make_results(node.operation(), operands);
  });
}

}  // namespace

bool keep_weight_work(Module& module) {
  module.initializer = &module.add_function("initializer");
  return true;
}

bool split_weights(Module& module) {
  if (module.initializer != nullptr) return false;
  Families families = find_families(module.functions());
  Family& entry = *families.at(module.entry);
  initializer_of(entry, families);
  module.initializer = entry.initializer;
  module.remove_unused_functions();
  return true;
}

}  // namespace onnxc::passes
