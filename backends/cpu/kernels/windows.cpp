#include "backends/cpu/kernels/windows.h"

#include <algorithm>

#include "backends/kernel/elements.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/positions.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;
using ir::ScalarOp;
using Kind = Expr::Kind;

/// Enough totals to keep two multipliers with a latency of four cycles busy.
constexpr int64_t most_totals = 8;
/// The innermost reduction is unrolled, and each step of the others has a row in a table.
constexpr int64_t longest_window = 32;

/// The distinct parts of `formulas` for which `wanted` holds.
std::vector<Expr> parts_of(const std::vector<Expr>& formulas, const std::function<bool(const Expr&)>& wanted) {
  std::vector<Expr> found;
  std::unordered_set<Expr, ir::ExprHash> seen;
  for (const Expr& formula : formulas) {
    for_each_part(formula, [&](const Expr& part) {
      if (wanted(part) && seen.insert(part).second) found.push_back(part);
    });
  }
  return found;
}

/// The reduction that `element` always evaluates, if it has no other beside it.
Expr sole_reduction(Expr element) {
  const auto is_outermost = [&](const Expr& part) {
    return part.kind() == Kind::reduce && part.reduction_depth() == element.reduction_depth();
  };
  if (parts_of({element}, is_outermost).size() != 1) return {};
  for (const int depth = element.reduction_depth(); element.kind() == Kind::apply;) {
    const auto eager = element.eager_arguments();
    const auto next = std::ranges::find(eager, depth, &Expr::reduction_depth);
    if (next == eager.end()) return {};
    element = Expr(*next);
  }
  return element.kind() == Kind::reduce ? element : Expr();
}

/// The steps of the innermost reduction, if `window` is a nest of short f32 reductions of one kind.
std::vector<Expr> steps_of(const Expr& window) {
  if (window.empty() || window.kind() != Kind::reduce || window.type() != ElementType::f32 ||
      !window.extent().is_constant() || window.extent().value() > longest_window) {
    return {};
  }
  const Expr& body = window.argument(0);
  if (body.reduction_depth() > 0)
    return body.kind() == Kind::reduce && body.reduce_kind() == window.reduce_kind() ? steps_of(body)
                                                                                     : std::vector<Expr>();
  std::vector<Expr> steps;
  for (int64_t at = 0; at < window.extent().value(); ++at) {
    steps.push_back(substitute(body, [&](const Atom& atom) {
      return atom.kind == Atom::Kind::index && atom.number == window.bound_index() ? std::optional<Dim>(at)
                                                                                   : std::nullopt;
    }));
  }
  return steps;
}

std::vector<Expr> loads_along(const std::vector<Expr>& formulas, int64_t axis) {
  return parts_of(formulas, [&](const Expr& part) { return part.kind() == Kind::load && part.depends_on(axis); });
}

int64_t place_of_input(const Expr& term, int64_t axis) {
  const std::vector<Expr> loads = loads_along({term}, axis);
  return loads.empty() || loads[0].argument(0).kind() != Kind::dim ? 0 : loads[0].argument(0).dim().offset();
}

/// A task is one stretch of neighbours, through the whole last axis.
class NeighbourGenerator {
 public:
  NeighbourGenerator(Frame& frame, const CpuTarget& target, const ir::Compute& loops, const Neighbours& neighbours)
      : frame_(frame),
        builder_(frame.builder()),
        emitter_(frame, target.lanes),
        shape_(loops.shape),
        neighbours_(neighbours),
        last_(std::ssize(shape_) - 1),
        count_(std::ssize(neighbours.elements)) {
    for (const Neighbours::Step& step : neighbours.steps) {
      for (const Expr& read : parts_of({step.term}, [&](const Expr& part) { return is_padded_read(part); })) {
        if (std::ranges::count(padded_, read) == 0 && (padded_.empty() || read.argument(2) == padded_[0].argument(2)))
          padded_.push_back(read);
      }
    }
  }

  void generate(const Dim& used) {
    Shape tasks(shape_.begin(), shape_.end() - 1);
    tasks.back() = ceil_div(tasks.back(), count_);
    frame_.launch().tasks = frame_.launch().tasks + used * product(tasks);
    allocate_scratch();
    frame_.for_each_task([&](const Value& task) {
      // The last stretch ends with its row, and stores only what is new.
      const Value extent = frame_.size(shape_[last_ - 1]);
      const bool divides = mod(shape_[last_ - 1], count_) == 0;
      Values index = frame_.unflatten(task, tasks);
      const Value repeated = divides ? 0 : greater(index.back() * count_ + count_ - extent, 0);
      index.back() = index.back() * count_ - repeated;
      const Value first = quotient(task, frame_.size(tasks.back())) * extent + index.back();
      emitter_.with_indices(0, index, [&] {
        if (!padded_.empty()) fill_table();
        emitter_.for_each_vector(last_, shape_.back(), neighbours_.width, [&](const Value& at) {
          reduce(at);
          for (int64_t k = 0; k < count_; ++k) {
            const Value position = (first + k) * frame_.size(shape_.back()) + at;
            builder_.when(repeated <= k, [&] {
              emitter_.with_indices(0, {}, [&] { emitter_.store(frame_.result(), position, neighbours_.elements[k]); });
            });
          }
        });
      });
    });
  }

 private:
  /// A run along the last axis, or else a constant. A branch for each would drive the totals out of their registers, so
  /// a table points at the run or at a run of that constant.
  [[nodiscard]] bool is_padded_read(const Expr& part) const {
    if (!part.is(ScalarOp::select) || part.type() != ElementType::f32 || part.argument(2).kind() != Kind::constant)
      return false;
    const Expr& load = part.argument(1);
    const auto reads_data = [](const Expr& inner) {
      return inner.kind() == Kind::load || inner.kind() == Kind::checked;
    };
    return load.kind() == Kind::load && load.argument(0).kind() == Kind::dim && load.depends_on(last_) &&
           !part.argument(0).depends_on(last_) && parts_of({part.argument(0)}, reads_data).empty();
  }

  void allocate_scratch() {
    if (padded_.empty()) return;
    Dim rows = 1;
    for (Expr window = neighbours_.windows[0]; window.reduction_depth() > 1; window = Expr(window.argument(0)))
      rows = rows * window.extent();
    table_ = frame_.scratch(rows * std::ssize(padded_), Base::pointer);
    padding_ = frame_.scratch(shape_.back());
    emitter_.for_each_vector(last_, shape_.back(), neighbours_.width,
                             [&](const Value& at) { emitter_.store(padding_, at, padded_[0].argument(2)); });
  }

  /// Runs through all reductions but the innermost, and gives `body` the number of the step.
  void for_each_row(const Expr& window, const Value& outer, const std::function<void(Value)>& body) {
    if (window.reduction_depth() == 1) return emitter_.with_indices(0, {}, [&] { body(outer); });
    const int64_t extent = window.extent().value();
    builder_.loop(extent, [&](const Value& at) {
      emitter_.with_indices(window.bound_index(), {at},
                            [&] { for_each_row(window.argument(0), outer * extent + at, body); });
    });
  }

  Value entry(const Value& row, int64_t k) { return offset(table_, row * std::ssize(padded_) + k, Base::pointer); }

  void fill_table() {
    emitter_.with_indices(last_, {0}, [&] {
      for_each_row(neighbours_.windows[0], 0, [&](const Value& row) {
        for (int64_t k = 0; k < std::ssize(padded_); ++k) {
          const Expr& load = padded_[k].argument(1);
          const Value run = offset(frame_.operand(load.operand()), emitter_.emit(load.argument(0)));
          builder_.store(entry(row, k), select(emitter_.emit(padded_[k].argument(0)), run, padding_));
        }
      });
    });
  }

  Value added(const Value& total, const Expr& term) {
    const ir::ReduceKind kind = neighbours_.windows[0].reduce_kind();
    if (kind != ir::ReduceKind::sum || !term.is(ScalarOp::mul))
      return apply(combiner_of(kind), ElementType::f32, {total, emitter_.emit(term)}, ElementType::f32);
    const Value left = emitter_.emit(term.argument(0));
    return mul_add(left, emitter_.emit(term.argument(1)), total);
  }

  /// Gives the windows their values for the lanes from `at` on.
  void reduce(const Value& at) {
    const Type vector{Base::f32, emitter_.lanes()};
    const Value neutral =
        element_constant(builder_, identity_of(neighbours_.windows[0].reduce_kind(), ElementType::f32));
    std::vector<Variable> totals;
    for (int64_t k = 0; k < count_; ++k) totals.emplace_back(builder_, vector, neutral);
    for_each_row(neighbours_.windows[0], 0, [&](const Value& row) {
      std::vector<bool> loaded(padded_.size());
      for (const auto& [neighbour, term] : neighbours_.steps) {
        for_each_part(term, [&](const Expr& part) {
          const int64_t k = std::ranges::find(padded_, part) - padded_.begin();
          if (k == std::ssize(padded_) || loaded[k]) return;
          loaded[k] = true;
          const Value run = builder_.load({Base::pointer}, entry(row, k));
          emitter_.define(part, builder_.load(vector, offset(run, at), emitter_.mask()));
        });
        totals[neighbour].set(added(totals[neighbour].get(), term));
      }
    });
    for (int64_t k = 0; k < count_; ++k) emitter_.define(neighbours_.windows[k], totals[k].get());
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  const Shape& shape_;
  const Neighbours& neighbours_;
  int64_t last_;
  int64_t count_;
  std::vector<Expr> padded_;
  Value table_;
  Value padding_;
};

/// A read under a select within a select is valid only where the outer one says so.
bool has_nested_selects(const Expr& window) {
  const auto is_select = [](const Expr& part) { return part.is(ScalarOp::select); };
  return std::ranges::any_of(parts_of({window}, is_select),
                             [&](const Expr& part) { return !parts_of(part.arguments(), is_select).empty(); });
}

}  // namespace

std::optional<Neighbours> find_neighbours(const ir::Compute& loops, const CpuTarget& target) {
  const int64_t axis = std::ssize(loops.shape) - 2;
  const Expr window = sole_reduction(loops.element);
  const std::vector<Expr> own_steps = steps_of(window);
  const auto is_scattered = [&](const Expr& load) { return !is_contiguous(load.argument(0), axis + 1); };
  if (axis < 0 || own_steps.empty() || loops.shape[axis].range().max < 2 || !window.depends_on(axis + 1) ||
      std::ranges::any_of(loads_along({loops.element}, axis + 1), is_scattered) || has_nested_selects(window)) {
    return std::nullopt;
  }
  // Registers hold the totals, the weights of one row of the window, and an input.
  const bool doubled = most_totals + 2 * (std::ssize(own_steps) + 1) <= target.registers &&
                       mod(loops.shape.back(), 2 * target.lanes) == 0;
  const Dim& extent = loops.shape[axis];
  const int64_t most = std::min(doubled ? most_totals / 2 : most_totals, extent.range().max);
  const int64_t count = extent.is_constant() ? ceil_div(extent, ceil_div(extent, most)).value() : most;
  Neighbours neighbours{.width = doubled ? 2 * target.lanes : target.lanes};
  std::vector<Dim> index = indices_over(loops.shape);
  std::vector<Expr> terms;
  std::multimap<int64_t, Neighbours::Step> by_input;
  for (int64_t k = 0; k < count; ++k) {
    index[axis] = Dim::index(axis, extent - count + 1) + k;
    neighbours.elements.push_back(at_index(loops.element, index));
    neighbours.windows.push_back(at_index(window, index));
    const std::vector<Expr> steps = steps_of(neighbours.windows.back());
    if (neighbours.windows.back().reduction_depth() != window.reduction_depth() || steps.size() != own_steps.size())
      return std::nullopt;
    for (const Expr& term : steps)
      by_input.emplace(place_of_input(term, axis), Neighbours::Step{static_cast<size_t>(k), term});
    terms.insert(terms.end(), steps.begin(), steps.end());
  }
  // With less overlap, going through memory in order is faster.
  const int64_t reads_apart = count * std::ssize(loads_along(own_steps, axis));
  if (reads_apart == 0 || 3 * std::ssize(loads_along(terms, axis)) > 2 * reads_apart) return std::nullopt;
  for (const auto& [place, step] : by_input) neighbours.steps.push_back(step);
  return neighbours;
}

void generate_neighbours(Frame& frame, const CpuTarget& target, const ir::Compute& loops, const Neighbours& neighbours,
                         const Dim& used) {
  NeighbourGenerator(frame, target, loops, neighbours).generate(used);
}

}  // namespace onnxc::backends::cpu
