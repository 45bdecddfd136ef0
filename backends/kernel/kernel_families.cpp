#include "backends/kernel/kernel_families.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "compiler/ir/classify.h"
#include "compiler/ir/module.h"
#include "compiler/support/hash.h"

namespace onnxc::kernel {
namespace {

using backends::KernelLaunch;
using ir::Expr;

/// A constant may make better code, so the gates of a cell or the parts of a split keep their own kernels.
constexpr size_t most_own_kernels = 4;
constexpr std::string_view symbol_prefix = "number of a kernel family ";

/// The terms of `position` that have no loop index in them.
Dim without_indices(const Dim& position) {
  Dim sum = position.offset();
  for (const Term& term : position.terms()) {
    if (std::ranges::any_of(term.factors, [](const auto& atom) { return atom->index_mask != 0; })) continue;
    Dim part = term.coefficient;
    for (const auto& atom : term.factors) part = part * Dim::of(atom);
    sum = sum + part;
  }
  return sum;
}

/// Puts symbols in the place of the numbers in a node's formulas, which it counts in the order of a walk.
class Lifter {
 public:
  /// All of them if `chosen` is empty.
  Lifter(const ir::Node& node, const std::vector<bool>& chosen) : node_(node), chosen_(chosen) {}

  ir::Operation lift() {
    ir::Operation operation = node_.operation();
    for (Expr* formula : formulas_of(operation))
      *formula = transform(*formula, [&](const Expr& part) { return lifted(part); });
    return operation;
  }

  [[nodiscard]] const std::vector<Dim>& numbers() const { return numbers_; }

 private:
  std::optional<Dim> symbol_for(const Dim& number, Range range) {
    const size_t k = numbers_.size();
    numbers_.push_back(number);
    if (!chosen_.empty() && !chosen_[k]) return std::nullopt;
    return Dim::symbol(std::string(symbol_prefix) + std::to_string(k), range);
  }

  std::optional<Expr> lifted(const Expr& part) {
    if (part.kind() == Expr::Kind::load) return lifted_load(part);
    if (part.kind() == Expr::Kind::checked)
      return Expr::checked(part.argument(0), lifted_size(part.argument(1)), part.message());
    if (part.is(ir::ScalarOp::less) && part.index_mask() == 0)
      return Expr::apply(part.op(), {lifted_size(part.argument(0)), part.argument(1)});
    // Other operations, such as powers and selects, have special code for some constants.
    if (!part.is(ir::ScalarOp::add) && !part.is(ir::ScalarOp::sub) && !part.is(ir::ScalarOp::mul) &&
        !part.is(ir::ScalarOp::div)) {
      return std::nullopt;
    }
    std::vector<Expr> arguments = part.arguments();
    for (Expr& argument : arguments) {
      if (argument.kind() != Expr::Kind::constant || argument.type() != ElementType::f32) continue;
      if (const auto bits = symbol_for(int64_t{static_cast<uint32_t>(argument.value().bits())}, {0, UINT32_MAX}))
        argument = Expr::apply(ir::ScalarOp::bitcast, {ir::cast(*bits, ElementType::u32)}, ElementType::f32);
    }
    return arguments == part.arguments() ? std::nullopt : std::optional(Expr::apply(part.op(), arguments));
  }

  /// A fixed index into an open axis is compared with its size, and then used.
  Expr lifted_size(const Expr& size) {
    if (size.kind() != Expr::Kind::dim || !size.dim().is_constant()) return size;
    if (size.dim().value() < 0 || size.dim().value() > largest_dimension) return size;
    const std::optional<Dim> symbol = symbol_for(size.dim(), {0, largest_dimension});
    return symbol ? Expr(*symbol) : size;
  }

  std::optional<Expr> lifted_load(const Expr& load) {
    if (load.argument(0).kind() != Expr::Kind::dim || bit_width(load.type()) < 8) return std::nullopt;
    const Dim& position = load.argument(0).dim();
    const int64_t largest =
        std::min(node_.operand(load.operand()).type().element_count().range().max, largest_dimension);
    const Dim first = without_indices(position);
    // Nothing is known about a size that may be as large as any, but a read starts inside its tensor.
    if (first.range().min < 0 || (first.range().max > largest && largest < largest_dimension)) return std::nullopt;
    const std::optional<Dim> start = symbol_for(first, {0, largest});
    if (!start) return std::nullopt;
    return Expr::load(load.operand(), load.type(), position - first + *start);
  }

  const ir::Node& node_;
  const std::vector<bool>& chosen_;
  std::vector<Dim> numbers_;
};

KernelLaunch for_stand_in(const ir::Node& node, const std::vector<bool>& varies,
                          const KernelFamilies::Generate& generate) {
  ir::Module module;
  ir::Function& function = module.add_function(node.function().name());
  function.set_origins(node.origins());
  for (const ir::Value operand : node.operands()) function.add_parameter(operand.type());
  return generate(function.make(Lifter(node, varies).lift(), function.parameters()).node());
}

KernelLaunch with_numbers(KernelLaunch launch, const std::vector<Dim>& numbers) {
  const Substitution number_for = [&](const Atom& atom) -> std::optional<Dim> {
    if (!atom.name.starts_with(symbol_prefix)) return std::nullopt;
    size_t k = numbers.size();
    std::from_chars(atom.name.data() + symbol_prefix.size(), atom.name.data() + atom.name.size(), k);
    return k < numbers.size() ? std::optional<Dim>(numbers[k]) : std::nullopt;
  };
  for (Dim& size : launch.scalars) size = substitute(size, number_for);
  for (Dim& size : launch.blocks) size = substitute(size, number_for);
  for (Dim* size : {&launch.tasks, &launch.scratch_bytes, &launch.cycles, &launch.flops, &launch.closing_tasks,
                    &launch.closing_cycles, &launch.closing_rounds, &launch.common_bytes}) {
    *size = substitute(*size, number_for);
  }
  for (KernelLaunch& next : launch.further) next = with_numbers(std::move(next), numbers);
  return launch;
}

}  // namespace

KernelFamilies::Family& KernelFamilies::family_of(const ir::Node& node, ir::Operation pattern,
                                                  const std::vector<Dim>& numbers) {
  uint64_t hash = pattern.index();
  for (const Expr& formula : formulas_of(std::as_const(pattern))) hash = hash_combine(hash, formula.hash());
  std::vector<ir::Type> operands;
  for (const ir::Value operand : node.operands()) {
    operands.push_back(operand.type());
    for (const Dim& size : operand.shape()) hash = hash_combine(hash, size.hash());
  }
  std::list<Family>& alike = families_[hash];
  for (Family& family : alike) {
    if (family.operands == operands && family.pattern == pattern && family.numbers.size() == numbers.size())
      return family;
  }
  return alike.emplace_back(Family{std::move(pattern), operands, {}, numbers, std::vector<bool>(numbers.size())});
}

KernelLaunch KernelFamilies::launch_for(const ir::Node& node, const Generate& generate) {
  if (node.as<ir::Compute>() == nullptr && !has_epilogue(node.operation())) return generate(node);
  const std::vector<bool> all;
  Lifter lifter(node, all);
  ir::Operation pattern = lifter.lift();
  const std::vector<Dim>& numbers = lifter.numbers();
  Family& family = family_of(node, std::move(pattern), numbers);
  for (size_t k = 0; k < numbers.size(); ++k) {
    if (numbers[k] == family.numbers[k] || family.varies[k]) continue;
    family.varies[k] = true;
    family.shared.reset();
  }
  if (std::ranges::count(family.own_kernels, numbers) > 0) return generate(node);
  if (family.own_kernels.size() < most_own_kernels) {
    family.own_kernels.push_back(numbers);
    return generate(node);
  }
  if (!family.shared) family.shared = for_stand_in(node, family.varies, generate);
  return with_numbers(family.shared.value_or(KernelLaunch()), numbers);
}

}  // namespace onnxc::kernel
