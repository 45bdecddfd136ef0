#include "passes/analysis/slow_paths.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "compiler/ir/direct_operands.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/operands.h"
#include "compiler/support/text.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"

// One walk from the entry, into each function once, notes for each value whether it is made of weights and how far it
// is on the way from scores to probabilities. A contraction then tells from its matrices whether weights were prepared
// for it in this run, or whether it ends an attention. A formula is a product if it has the loops of one.

namespace onnxc::passes {
namespace {

using namespace ir;

/// Fewer multiplications take a few microseconds on any path.
constexpr double tiny_product = 1 << 16;
/// Shorter sums are those of interpolation and of Winograd's transforms, which no GEMM would speed up.
constexpr double shortest_sum = 9;
/// A GEMM gains by using each element for several results. A depthwise convolution uses its input for one channel.
constexpr double least_reuse = 3;
/// A word holds up to 16 quantized weights. An operand that is smaller still beside the result only adjusts it.
constexpr double largest_expansion = 16;
constexpr size_t names_shown = 3;

struct Facts {
  enum class Source : uint8_t { activation, stored_weights, computed_weights };
  /// Each follows from the one before it.
  enum class Step : uint8_t { none, scores, powers, probabilities };

  Source source = Source::activation;
  Step step = Step::none;

  [[nodiscard]] bool is_weight() const { return source != Source::activation; }
};
using Source = Facts::Source;
using Step = Facts::Step;

double size_of(Value value) {
  double size = 1;
  for (const Dim& dim : value.shape()) size *= high_estimate(dim);
  return size;
}

template <class Test>
bool has_part(const Operation& operation, const Test& test) {
  bool found = false;
  for (const Expr& formula : formulas_of(operation))
    for_each_part(formula, [&](const Expr& part) { found = found || test(part); });
  return found;
}

bool is_sum(const Expr& part) { return part.kind() == Expr::Kind::reduce && part.reduce_kind() == ReduceKind::sum; }
bool is_power(const Expr& part) { return part.is(ScalarOp::exp); }
bool is_lookup(const Expr& part) {
  return part.kind() == Expr::Kind::load && part.argument(0).kind() != Expr::Kind::dim;
}

/// Looks in a formula for a sum of products whose factors are each used for several results.
class ProductFinder {
 public:
  /// `repeats` is how often the node runs for one result: once, or once for each band.
  ProductFinder(const Compute& compute, std::vector<Facts> operands, double repeats)
      : operands_(std::move(operands)), repeats_(repeats) {
    const Compute loops = simplest_loops(compute);
    for (int64_t axis = 0; axis < std::ssize(loops.shape); ++axis) extents_[axis] = high_estimate(loops.shape[axis]);
    visit(loops.element);
  }

  [[nodiscard]] bool found() const { return found_; }

 private:
  void visit(const Expr& part) {
    if (found_ || part.reduction_depth() == 0 || !seen_.insert(part.identity()).second) return;
    if (part.kind() == Expr::Kind::reduce) extents_[part.bound_index()] = high_estimate(part.extent());
    found_ = is_sum(part) && is_product(part);
    for (const Expr& argument : part.arguments()) visit(argument);
  }

  [[nodiscard]] bool is_product(const Expr& sum) const {
    double depth = 1;
    const Expr* term = &sum;
    for (; is_sum(*term); term = &term->argument(0)) depth *= high_estimate(term->extent());
    if (!term->is(ScalarOp::mul) || depth < shortest_sum) return false;
    if (repeats_ * results(sum.index_mask()) * depth < tiny_product) return false;
    const Expr &left = term->argument(0), &right = term->argument(1);
    const auto reuse = [&](const Expr& factor) { return results(sum.index_mask() & ~factor.index_mask()); };
    const uint64_t summed = term->index_mask() & ~sum.index_mask();
    if ((left.index_mask() & right.index_mask() & summed) == 0) return false;
    // Weights are worth packing even for one row.
    return reuse(left) >= least_reuse && (reuse(right) >= least_reuse || reads_only_weights(right));
  }

  /// The trips of the loops in `mask`.
  [[nodiscard]] double results(uint64_t mask) const {
    double count = 1;
    for (const auto& [index, extent] : extents_) count *= (mask & index_bit(index)) != 0 ? extent : 1;
    return count;
  }

  [[nodiscard]] bool reads_only_weights(const Expr& factor) const {
    bool only = true;
    for_each_part(factor, [&](const Expr& part) {
      only = only && (part.kind() != Expr::Kind::load || operands_.at(part.operand()).is_weight());
    });
    return only;
  }

  std::vector<Facts> operands_;
  double repeats_;
  std::map<int64_t, double> extents_;
  std::unordered_set<const void*> seen_;
  bool found_ = false;
};

/// Whether a kernel only turns weights into another form, perhaps under a few numbers that are known at run time.
bool is_weight_work(const Node& node, std::span<const Facts> operands) {
  if (!static_sizes(node.result().shape())) return false;
  const bool fixed = !operands.empty() && std::ranges::all_of(operands, &Facts::is_weight);
  if (node.as<Compute>() == nullptr) return fixed;
  bool reads_weights = false;
  for (size_t k = 0; k < operands.size(); ++k) {
    if (size_of(node.operand(k)) * largest_expansion < size_of(node.result())) continue;
    if (!operands[k].is_weight()) return false;
    reads_weights = true;
  }
  return reads_weights && (fixed || !has_part(node.operation(), is_lookup));
}

/// The kernels of one kind of slow work.
struct Finding {
  int64_t count = 0;
  Origins first;

  void add(const Node& node) {
    if (count++ == 0) first = node.origins();
  }

  [[nodiscard]] std::string warning(std::string_view what) const {
    std::vector<std::string> names = names_of(first);
    const size_t others = names.size() - std::min(names.size(), names_shown);
    names.resize(names.size() - others);
    return fmt::format("{}: {}{}{}; see --explain", what, join(names, ", ", quote), others > 0 ? ", ..." : "",
                       count > 1 ? " and " + counted(count - 1, "other place") : "");
  }
};

class Survey {
 public:
  Finding plain_products;
  Finding unfused_attention;
  Finding weight_work;

  /// Returns the facts of the function's results. Those of a later call are taken to be those of the first.
  const std::vector<Facts>& visit(const Function& function, std::span<const Facts> arguments, double repeats) {
    if (const auto known = results_.find(&function); known != results_.end()) return known->second;
    for (size_t k = 0; k < function.parameters().size(); ++k) {
      const Value parameter = function.parameters()[k];
      Facts& facts = facts_[parameter] = k < arguments.size() ? arguments[k] : Facts();
      if (parameter.as<Parameter>()->weight && !facts.is_weight()) facts = {Source::stored_weights};
    }
    for (const auto& node : function.nodes()) visit(*node, repeats);
    return results_[&function] = facts_of(function.results());
  }

 private:
  [[nodiscard]] std::vector<Facts> facts_of(const Values& values) const {
    std::vector<Facts> all;
    for (const Value value : values) {
      const auto known = facts_.find(without_reshapes(value));
      const bool stored = without_reshapes(value).as<Constant>() != nullptr;
      all.push_back(known != facts_.end() ? known->second : stored ? Facts{Source::stored_weights} : Facts());
    }
    return all;
  }

  void visit(const Node& node, double repeats) {
    if (is_any_of<Constant, Reshape>(node.operation())) return;
    const std::vector<Facts> operands = facts_of(node.operands());
    if (is_control(node.operation()) || node.as<Bands>() != nullptr) return visit_callees(node, operands);
    if (has_epilogue(node.operation())) {
      facts_[node.result()] = visit_contraction(node, operands, repeats);
    } else if (const auto* compute = node.as<Compute>()) {
      if (compute->element.reduction_depth() > 0 && ProductFinder(*compute, operands, repeats).found())
        plain_products.add(node);
      facts_[node.result()] = after(node, operands, furthest_step(operands));
    }
  }

  void visit_callees(const Node& node, std::vector<Facts> operands) {
    double repeats = 1;
    if (const auto* bands = node.as<Bands>()) {
      for (const Dim& count : bands->counts) repeats *= high_estimate(count);
    }
    // The trip's number and what a loop carries change from trip to trip.
    if (const auto* loop = node.as<Loop>()) std::fill_n(operands.begin(), 2 + loop->carried, Facts());
    for (const Function* callee : callees_of(node.operation())) {
      const std::vector<Facts>& results = visit(*callee, std::span(operands).subspan(first_argument(node)), repeats);
      if (!is_any_of<Call, Bands>(node.operation())) continue;
      for (int k = 0; k < std::ssize(results); ++k) facts_[node.result(k)] = results[k];
    }
  }

  Facts visit_contraction(const Node& node, std::span<const Facts> operands, double repeats) {
    const auto is_computed = [&](size_t k) {
      return operands[k].source == Source::computed_weights && size_of(node.operand(k)) > few_weights;
    };
    if (is_computed(0) || is_computed(1)) weight_work.add(node);
    const auto* product = node.as<PackedMatMul>();
    if ((product == nullptr && node.as<DirectMatMul>() == nullptr) || operands[1].is_weight())
      return after(node, operands, Step::none);
    const Dim depth = (product != nullptr ? left_operand(node) : direct_operand(node, 0)).shape.back();
    if (furthest_step(operands) != Step::probabilities) return after(node, operands, Step::scores);
    if (repeats * size_of(node.result()) * high_estimate(depth) >= tiny_product) unfused_attention.add(node);
    return {};
  }

  static Step furthest_step(std::span<const Facts> operands) {
    return operands.empty() ? Step::none : std::ranges::max(operands, {}, &Facts::step).step;
  }

  /// The facts of a kernel whose formulas start from `step`.
  static Facts after(const Node& node, std::span<const Facts> operands, Step step) {
    if (is_weight_work(node, operands)) return {Source::computed_weights};
    if (step == Step::scores && has_part(node.operation(), is_power)) step = Step::powers;
    if (step == Step::powers && has_part(node.operation(), is_sum)) step = Step::probabilities;
    return {Source::activation, step};
  }

  ValueMap<Facts> facts_;
  std::unordered_map<const Function*, std::vector<Facts>> results_;
};

}  // namespace

std::vector<std::string> slow_path_warnings(const Module& module) {
  Survey survey;
  survey.visit(*module.entry, {}, 1);
  std::vector<std::string> warnings;
  const auto warn = [&](const Finding& finding, std::string_view what) {
    if (finding.count > 0) warnings.push_back(finding.warning(what));
  };
  warn(survey.plain_products, "a product or a convolution is left on the generic path, which is much slower");
  warn(survey.unfused_attention, "attention is left on the generic path, which stores all its scores");
  warn(survey.weight_work, "weights are expanded or packed in every run");
  return warnings;
}

}  // namespace onnxc::passes
