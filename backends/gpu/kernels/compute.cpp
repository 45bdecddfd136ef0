#include <algorithm>
#include <bit>

#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/reductions.h"
#include "backends/gpu/kernels/team_reduction.h"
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
  schedule.lanes = lanes_for(loops.element, std::ssize(loops.shape) - 1, loops.shape.back());
  const auto per_member = static_cast<double>(std::max(schedule.lanes, vector_lanes));
  schedule.team.size = power_of_two_for(std::max(steps, row_length) / per_member, 1, most_threads);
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
  ComputeGenerator(ThreadBlock& block, ir::Compute loops, const Value& target)
      : block_(block),
        builder_(block.builder()),
        emitter_(block.emitter()),
        loops_(std::move(loops)),
        target_(target) {}

  void generate() {
    const std::optional<Schedule> schedule = schedule_teams(loops_, block_.options().wanted_blocks);
    schedule ? generate_teams(*schedule) : generate_threads();
  }

 private:
  void generate_threads() {
    const Dim count = product(loops_.shape);
    const double enough = elements_that_fill * (loops_.element.reduction_depth() > 0 ? 8 : 1);
    const int64_t last = std::ssize(loops_.shape) - 1;
    const int64_t lanes = high_estimate(count) >= enough ? lanes_for(loops_.element, last, loops_.shape.back()) : 1;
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
          emitter_.define(reduction.expr, reduce_in_team(block_, reduction, team));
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
    const auto write = [&] { emitter_.store(target_, start + vector * lanes, loops_.element); };
    Shape shape(loops_.shape.begin() + first_axis, loops_.shape.end());
    if (shape.empty()) return emitter_.with_indices(0, {}, write);
    shape.back() = floor_div(shape.back(), lanes);
    Values index = block_.frame().unflatten(vector, shape);
    const Value first_lane = index.back() * lanes;
    index.pop_back();
    emitter_.with_indices(first_axis, index,
                          [&] { emitter_.with_vector(std::ssize(loops_.shape) - 1, first_lane, lanes, {}, write); });
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  kernel::FormulaEmitter& emitter_;
  ir::Compute loops_;
  Value target_;
};

}  // namespace

void generate_formula(ThreadBlock& block, const ir::Compute& compute, const Value& target) {
  // A thread stores whole bytes, so that no two write to one.
  ir::Compute loops = passes::simplest_loops(passes::in_bytes(compute));
  loops.element = block.bounded(loops.element);
  ComputeGenerator(block, std::move(loops), target).generate();
}

}  // namespace onnxc::backends::gpu
