// The work that gives the list is done again in a module of its own, with a placeholder symbol for each element that is
// not known. Folding does the rest, and what comes out without a placeholder is known.

#include "compiler/frontend/ops/partly_known.h"

#include <algorithm>

#include "compiler/frontend/ops/region.h"
#include "compiler/ir/module.h"

namespace onnxc::frontend::ops {
namespace {

/// More steps than an exporter takes to put a list of sizes together.
constexpr int most_steps = 24;
/// Pads for each end of each axis.
constexpr int64_t longest_replayed = 2 * largest_rank;

class Replay {
 public:
  explicit Replay(const ir::Module& original) : function_(module_.add_function("replay")) {
    module_.folder = original.folder;
  }

  /// A known value of the replay, or null for one that is not a short list of integers.
  Value of(Value value, int steps = most_steps) {
    if (const auto found = done_.find(value); found != done_.end()) return found->second;
    if (is_known(value)) return done_[value] = function_.make(value.node().operation());
    const std::optional<Ints> sizes = static_sizes(value.shape());
    const bool is_boolean = value.element() == ElementType::boolean;
    if (!sizes || element_count(*sizes) > longest_replayed || !(is_boolean || is_integer(value.element()))) return {};
    if (const Value folded = steps > 0 ? from_operands(value.node(), steps) : Value()) return done_[value] = folded;
    std::vector<Dim> unknowns;
    while (std::ssize(unknowns) < element_count(*sizes))
      unknowns.push_back(module_.add_symbol("an unknown element", is_boolean ? Range{0, 1} : Range()));
    return done_[value] = dims(function_, unknowns, *sizes, value.element());
  }

  [[nodiscard]] bool has_placeholder(const Dim& size) const { return !has_only_earlier_symbols({size}, module_, 0); }

 private:
  Value from_operands(const ir::Node& node, int steps) {
    if (node.operands().empty() || !callees_of(node.operation()).empty()) return {};
    Values operands;
    for (const Value operand : node.operands()) {
      if (!operands.emplace_back(of(operand, steps - 1))) return {};
    }
    const Value result = function_.make(node.operation(), operands);
    return is_known(result) ? result : Value();
  }

  ir::Module module_;
  ir::Function& function_;
  ValueMap<Value> done_;
};

}  // namespace

std::vector<std::optional<Dim>> partly_known(Value list) {
  using Elements = std::vector<std::optional<Dim>>;
  if (const auto known = known_elements(list)) return {known->begin(), known->end()};
  if (const auto* source = list.as<Constant>()) {
    const Shape values = to_shape(source->tensor.to_ints());
    return {values.begin(), values.end()};
  }
  Replay replay(list.function().module());
  const Value replayed = replay.of(list);
  if (!replayed) return Elements(product(list.shape()).value());
  const std::optional<Shape> sizes = known_elements(replayed);
  Elements elements;
  for (const Dim& size : sizes.value())
    elements.push_back(replay.has_placeholder(size) ? std::nullopt : std::optional(size));
  return elements;
}

}  // namespace onnxc::frontend::ops
