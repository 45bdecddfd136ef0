#include <algorithm>
#include <bit>

#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/reductions.h"
#include "backends/kernel/elements.h"
#include "backends/kernel/long_sum.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using passes::high_estimate;

/// Small blocks spread a small tensor over more multiprocessors.
constexpr int64_t usual_threads = 128;
/// With fewer elements than this, threads are scarcer than instructions, and each takes one element.
constexpr double elements_that_fill = 16384;
/// A larger formula is bound by arithmetic, and would only compile slower with vectors.
constexpr int64_t largest_vector_formula = 80;
/// A reduction that only one element needs is shared from this length on.
constexpr double shortest_shared = 32;
/// Enough steps of a thread to pay for combining the team's results.
constexpr double steps_per_member = 8;

struct Schedule {
  /// A team takes one value of these leading axes: it computes their reductions, and then the elements.
  int64_t row_axes = 0;
  Team team;
  /// Along the last axis.
  int64_t lanes = 1;
  /// The vectors of a row that one team stores, or 0 for all.
  int64_t piece = 0;
};

bool suits_vectors(const Expr& element, int64_t index, const Dim& extent) {
  return mod(extent, vector_lanes) == 0 && scattered_loads(element, index) == 0 &&
         passes::formula_size(element) <= largest_vector_formula;
}

/// For reductions that all the elements of a row need, as in a softmax or a norm.
Schedule schedule_rows(const ir::Compute& loops, const std::vector<Expr>& reductions) {
  Schedule schedule;
  double steps = 0;
  bool is_static = true;
  for (const Expr& reduction : reductions) {
    schedule.row_axes = std::max<int64_t>(schedule.row_axes, std::bit_width(reduction.index_mask()));
    steps = std::max(steps, likely_steps(reduction));
    is_static = is_static && static_sizes(extents_of(nest_of(reduction)));
  }
  const double row_length = high_estimate(product(std::span(loops.shape).subspan(schedule.row_axes)));
  schedule.team.size = power_of_two_for(std::max(steps, row_length) / vector_lanes, 1, most_threads);
  if (suits_vectors(loops.element, std::ssize(loops.shape) - 1, loops.shape.back())) schedule.lanes = vector_lanes;
  // A long row repeats a short reduction in several blocks.
  if (is_static) schedule.piece = schedule.team.size * power_of_two_for(steps / most_threads, 4, int64_t{1} << 40);
  return schedule;
}

/// For a reduction that each element has to itself. Nothing if a thread had better do it alone.
std::optional<Schedule> schedule_own_reduction(const ir::Compute& loops, const Expr& reduction, double wanted_blocks) {
  const double steps = likely_steps(reduction);
  const double elements = high_estimate(product(loops.shape));
  if (steps < shortest_shared) return std::nullopt;
  const int64_t last = std::ssize(loops.shape) - 1;
  const Expr innermost = nest_of(reduction).back();
  const bool along_memory = scattered_loads(innermost, innermost.bound_index()) <= scattered_loads(innermost, last);
  if (!along_memory && elements >= elements_that_fill) return std::nullopt;
  // Otherwise neighbouring threads take neighbouring elements: a 32-byte sector of them at least.
  const int64_t stride = along_memory ? 1 : power_of_two_for(elements / wanted_blocks, 8, warp_size);
  return Schedule{last + 1, {power_of_two_for(steps / steps_per_member, 1, most_threads / stride), stride}};
}

std::optional<Schedule> schedule_teams(const ir::Compute& loops, double wanted_blocks) {
  std::vector<Expr> of_rows;
  Expr longest;
  for (const auto& [reduction, is_reached] : shareable_reductions(loops.element)) {
    if (reduction.index_mask() >> (loops.shape.size() - 1) == 0 && loops.shape.back() != 1) {
      of_rows.push_back(reduction);
    } else if (longest.empty() || likely_steps(reduction) > likely_steps(longest)) {
      longest = reduction;
    }
  }
  if (!of_rows.empty()) return schedule_rows(loops, of_rows);
  return longest.empty() ? std::nullopt : schedule_own_reduction(loops, longest, wanted_blocks);
}

class ComputeGenerator {
 public:
  ComputeGenerator(ThreadBlock& block, ir::Compute loops)
      : block_(block), builder_(block.builder()), emitter_(block.emitter()), loops_(std::move(loops)) {}

  void generate() {
    const std::optional<Schedule> schedule = schedule_teams(loops_, block_.options().wanted_blocks);
    schedule ? generate_teams(*schedule) : generate_threads();
  }

 private:
  void generate_threads() {
    const Dim count = product(loops_.shape);
    const double enough = elements_that_fill * (loops_.element.reduction_depth() > 0 ? 8 : 1);
    const bool wide = high_estimate(count) >= enough &&
                      suits_vectors(loops_.element, std::ssize(loops_.shape) - 1, loops_.shape.back());
    const int64_t lanes = wide ? vector_lanes : 1;
    const Dim vectors = floor_div(count, lanes);
    block_.set_grid(ceil_div(vectors, usual_threads), usual_threads);
    const Value vector = block_.team_index({});
    builder_.when(vector < block_.size(vectors), [&] { store(0, 0, vector, lanes); });
  }

  void generate_teams(const Schedule& schedule) {
    const Team team = schedule.team;
    const auto row_shape = std::span(loops_.shape).first(schedule.row_axes);
    const Dim row_length = product(std::span(loops_.shape).subspan(schedule.row_axes));
    const Dim vectors = floor_div(row_length, schedule.lanes);
    const Dim pieces = schedule.piece == 0 ? 1 : ceil_div(vectors, schedule.piece);
    const Dim teams = product(row_shape) * pieces;
    const int64_t threads = std::max(usual_threads, team.size * team.stride);
    block_.set_grid(ceil_div(teams, threads / team.size), threads);

    // Teams beyond the last repeat its reductions, because they must reach the same barriers.
    const Value index = block_.team_index(team);
    const Value is_wanted = index < block_.size(teams);
    const Value row = quotient(select(is_wanted, index, 0), block_.size(pieces));
    emitter_.with_indices(0, block_.frame().unflatten(row, row_shape), [&] {
      for (const SharedReduction& reduction : shareable_reductions(loops_.element)) {
        if (reduction.expr.index_mask() >> schedule.row_axes == 0)
          emitter_.define(reduction.expr, reduce_in_team(reduction, team));
      }
      if (schedule.row_axes < std::ssize(loops_.shape)) emitter_.hoist(loops_.element);
      const Value start = remainder(index, block_.size(pieces)) * schedule.piece;
      const Value end = pieces == 1 ? block_.size(vectors) : lesser(start + schedule.piece, block_.size(vectors));
      builder_.when(is_wanted, [&] {
        builder_.loop(start + block_.member(team), end, team.size, [&](const Value& vector) {
          store(schedule.row_axes, row * block_.size(row_length), vector, schedule.lanes);
        });
      });
    });
  }

  /// Stores one of the vectors that the axes from `first_axis` on hold. The axes before are bound, and begin at
  /// `start`.
  void store(int64_t first_axis, const Value& start, const Value& vector, int64_t lanes) {
    const auto write = [&] { emitter_.store(block_.frame().result(), start + vector * lanes, loops_.element); };
    Shape shape(loops_.shape.begin() + first_axis, loops_.shape.end());
    if (shape.empty()) return emitter_.with_indices(0, {}, write);
    shape.back() = floor_div(shape.back(), lanes);
    Values index = block_.frame().unflatten(vector, shape);
    const Value first_lane = index.back() * lanes;
    index.pop_back();
    emitter_.with_indices(first_axis, index,
                          [&] { emitter_.with_vector(std::ssize(loops_.shape) - 1, first_lane, lanes, {}, write); });
  }

  /// Binds the indices of the first reductions of `nest`.
  void with_steps(std::span<const Expr> nest, std::span<const Value> steps, const ThreadBlock::Body& body) {
    if (nest.empty()) return body();
    emitter_.with_indices(nest.front().bound_index(), {steps.front()},
                          [&] { with_steps(nest.subspan(1), steps.subspan(1), body); });
  }

  Value reduce_in_team(const SharedReduction& shared, Team team) {
    const Expr& reduction = shared.expr;
    const std::vector<Expr> nest = nest_of(reduction);
    const Expr& element = nest.back().argument(0);
    const int64_t index = nest.back().bound_index();
    Shape extents = extents_of(nest);
    const bool wide = team.stride == 1 && likely_steps(reduction) > static_cast<double>(team.size) &&
                      suits_vectors(element, index, extents.back());
    const int64_t lanes = wide ? vector_lanes : 1;
    extents.back() = floor_div(extents.back(), lanes);

    const ElementType type = summed_as(reduction.type());
    const auto combine = [&](const Value& a, const Value& b) {
      return kernel::apply(combiner_of(reduction.reduce_kind()), type, {a, b}, type);
    };
    const kernel::Type partial_type{kernel::register_base(type), lanes};
    const Value neutral = element_constant(builder_, identity_of(reduction.reduce_kind(), reduction.type()));
    const Variable partial(builder_, partial_type, neutral);
    const auto take_step = [&](const Value& step) {
      const Values at = block_.frame().unflatten(step, extents);
      with_steps(std::span(nest).first(nest.size() - 1), at, [&] {
        emitter_.with_vector(index, at.back() * lanes, lanes, {}, [&] {
          const Value next = emitter_.emit(element);
          partial.set(combine(partial.get(), next));
        });
      });
    };
    const auto take_steps = [&](const Value& first, const Value& count) {
      partial.set(neutral);
      builder_.loop(first + block_.member(team), first + count, team.size, take_step);
      return partial.get();
    };
    const int64_t block = kernel::most_running_terms * team.size;
    const bool is_long_sum =
        reduction.reduce_kind() == ir::ReduceKind::sum && is_float(type) && product(extents).range().max > block;
    builder_.when(0 < block_.size(min(shared.is_reached, product(extents))), [&] {
      emitter_.with_indices(0, {}, [&] {
        emitter_.hoist(element);
        const Value steps = block_.size(product(extents));
        partial.set(is_long_sum ? sum_in_blocks(builder_, partial_type, steps, block, take_steps)
                                : take_steps(0, steps));
      });
    });
    const Value total = block_.combine({fold_lanes(partial.get(), combine)}, team, combine).front();
    return type == reduction.type() ? total : kernel::apply(ir::ScalarOp::cast, type, {total}, reduction.type());
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  kernel::FormulaEmitter& emitter_;
  ir::Compute loops_;
};

}  // namespace

void generate_compute(ThreadBlock& block) {
  // A thread stores whole bytes, so that no two write to one.
  ir::Compute loops = passes::simplest_loops(passes::in_bytes(*block.node().as<ir::Compute>()));
  loops.element = block.bounded(loops.element);
  ComputeGenerator(block, std::move(loops)).generate();
}

}  // namespace onnxc::backends::gpu
