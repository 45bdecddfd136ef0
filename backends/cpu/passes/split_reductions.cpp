#include "backends/cpu/passes/split_reductions.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/formula.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"
#include "passes/analysis/reductions.h"
#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// 32 KiB of floats take about a thousand cycles, beside which folding the lanes and storing the total are little.
constexpr double elements_in_piece = 8192;
/// Rows that are summed side by side. Prefetchers follow about this many streams, and fewer would leave many totals.
constexpr double fewest_rows_in_piece = 32;
constexpr int64_t fewest_pieces = 4;
/// With fewer tasks than this, a machine of many cores is left idle.
constexpr double enough_tasks = 32;
/// A row that shares its reductions, as in a softmax, stays in the cache of one core unless it is split. That is worth
/// giving up only if there are fewer rows than this.
constexpr double enough_rows = 4;
/// A task of a reduction across rows takes this many vectors of each.
constexpr double vectors_in_task = 4;

/// How a reduction is cut.
struct Cut {
  int64_t length = 0;
  /// Whether its vectors run along the last axis of the result, rather than along the reduction.
  bool across_rows = false;
};

Expr innermost_of(Expr reduction) {
  while (reduction.argument(0).kind() == Expr::Kind::reduce) reduction = Expr(reduction.argument(0));
  return reduction;
}

class Splitter {
 public:
  Splitter(Value value, const TargetFacts& target)
      : value_(value),
        target_(target),
        loops_(simplest_loops(*value.as<Compute>())),
        operands_(value.node().operands()) {}

  /// Null if nothing is worth splitting.
  Value split() {
    bool changed = false;
    while (split_next()) changed = true;
    if (!changed) return {};
    remark_applied({value_}, "is reduced in pieces, which threads share");
    const Expr& element = loops_.element;
    const bool is_stored = element.kind() == Expr::Kind::load && element.operand() + 1 == std::ssize(operands_) &&
                           operands_.back().shape() == loops_.shape;
    return reshaped(is_stored ? operands_.back() : computed(loops_.shape, element), value_.shape());
  }

 private:
  bool split_next() {
    if (std::ssize(loops_.shape) == largest_rank) return false;
    for (const Expr& reduction : standalone_reductions(loops_.element)) {
      const std::optional<Cut> cut = cut_for(reduction);
      if (!cut) continue;
      const std::optional<ReusedTerms> reused = find_reused_terms(loops_);
      if (reused && reused->sum == reduction) {
        store_terms(*reused);
      } else {
        loops_.element = replaced(loops_.element, reduction, total_in_pieces(reduction, *cut));
      }
      return true;
    }
    return false;
  }

  [[nodiscard]] std::optional<Cut> cut_for(const Expr& reduction) const {
    const ElementType type = reduction.type();
    // Narrow floats are rounded only once.
    if (summed_as(type) != type || bit_width(type) < 8 || reduction.extent().index_mask() != 0) return std::nullopt;
    const int64_t last = std::ssize(loops_.shape) - 1;
    const Shape totals = shape_of_totals(reduction, loops_.shape);
    const Expr innermost = innermost_of(reduction);
    const bool across_rows = reduction.depends_on(last) &&
                             scattered_loads(innermost, last) < scattered_loads(innermost, innermost.bound_index());
    const double row = across_rows ? high_estimate(totals.back()) : 1;
    const double step = row * high_estimate(steps_in(reduction.argument(0)));
    const auto length =
        static_cast<int64_t>(std::max(across_rows ? fewest_rows_in_piece : 1, std::ceil(elements_in_piece / step)));
    if (reduction.extent().range().max < fewest_pieces * length || !reads_each_element_once(reduction, totals))
      return std::nullopt;

    const double elements = high_estimate(reduction.extent()) * step;
    bool pays = false;
    if (totals != loops_.shape) {
      pays = high_estimate(product(totals)) < enough_rows && elements >= fewest_pieces * elements_in_piece;
    } else if (across_rows) {
      pays = low_estimate(product(totals)) < enough_tasks * vectors_in_task * static_cast<double>(target_.lanes) ||
             elements * bit_width(type) / 8 > static_cast<double>(target_.cache_bytes);
    } else {
      pays = low_estimate(product(totals)) < enough_tasks;
    }
    return pays ? std::optional(Cut{length, across_rows}) : std::nullopt;
  }

  /// Not so in a product or a sliding window, whose pieces would take more memory than their operands.
  [[nodiscard]] bool reads_each_element_once(const Expr& reduction, const Shape& totals) const {
    const double steps = high_estimate(product(totals)) * high_estimate(steps_in(reduction));
    return std::ranges::any_of(
        operands_, [&](Value operand) { return 2 * high_estimate(operand.type().element_count()) > steps; });
  }

  [[nodiscard]] Value computed(const Shape& shape, const Expr& element) const {
    return Formula(value_.function(), shape, operands_).finish(element);
  }

  /// Adds `tensor` to the operands.
  Expr read(Value tensor, const std::vector<Dim>& index) {
    Formula formula(value_.function(), {}, operands_);
    Expr element = formula.read_broadcast(tensor, index);
    operands_ = formula.operands();
    return element;
  }

  void store_terms(const ReusedTerms& reused) {
    const Value terms = computed(loops_.shape, reused.term);
    std::vector<Dim> index = indices_over(loops_.shape);
    const Expr own = read(terms, index);
    const Expr sum = Expr::reduce(reused.sum.reduce_kind(), reused.sum.extent(), [&](const Dim& step) {
      index[reused.axis] = step;
      return read(terms, index);
    });
    loops_.element = replaced(replaced(loops_.element, reused.sum, sum), reused.term, own);
  }

  Expr total_in_pieces(const Expr& reduction, const Cut& cut) {
    const Shape totals = shape_of_totals(reduction, loops_.shape);
    // The pieces are the first axis or the last, so that their kernel goes through memory in order.
    const int64_t axis = cut.across_rows ? 0 : std::ssize(totals);
    Shape shape = totals;
    shape.insert(shape.begin() + axis, ceil_div(reduction.extent(), cut.length));
    std::vector<Dim> index = indices_over(shape);
    const Dim first = index[axis] * cut.length;
    index.erase(index.begin() + axis);
    const Dim length =
        mod(reduction.extent(), cut.length) == 0 ? cut.length : min(reduction.extent() - first, cut.length);
    const Expr body = at_index(reduction.argument(0), index);
    const Value pieces = computed(shape, Expr::reduce(reduction.reduce_kind(), length, [&](const Dim& step) {
                                    return substitute(body, index_to(reduction.bound_index(), first + step));
                                  }));
    const Expr total = Expr::reduce(reduction.reduce_kind(), shape[axis], [&](const Dim& piece) {
      std::vector<Dim> source = indices_over(totals);
      source.insert(source.begin() + axis, piece);
      return read(pieces, source);
    });
    return read(computed(totals, total), indices_over(loops_.shape));
  }

  Value value_;
  const TargetFacts& target_;
  Compute loops_;
  Values operands_;
};

}  // namespace

bool split_reductions(Function& function, const TargetFacts& target) {
  return rewrite_values(function, [&](Value value) {
    const auto* compute = value.as<Compute>();
    const bool reduces = compute != nullptr && compute->element.reduction_depth() > 0 && product(compute->shape) != 0;
    return reduces ? Splitter(value, target).split() : Value();
  });
}

}  // namespace onnxc::passes
