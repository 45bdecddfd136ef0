// A GEMV, whose speed is that of memory. A team of threads takes a few columns, and reads their weights straight into
// registers, 16 bytes at a time, with several loads of each thread in flight. Those of the first trip start before
// anything else, so a norm in the prologue is worked out while they are on their way.
//
// Plain weights lie along the depth, so the members of a team are neighbours. Quantized ones have the words of 16
// columns side by side: a thread takes four of those, and neighbouring threads belong to different teams.

#include <algorithm>
#include <cmath>

#include "backends/gpu/kernels/early_loads.h"
#include "backends/gpu/kernels/products.h"
#include "backends/gpu/kernels/team_reduction.h"
#include "backends/kernel/elements.h"
#include "compiler/ir/packing.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using Form = kernel::ContractionForm;

/// They follow the indices of the form. A team's columns are a group, and quantized groups are parts of a panel.
enum Index : int64_t { group_index = Form::tap + 1, part_index, piece_index, lane_index, quad_index };

/// The loads of weights that a thread starts before it waits for the first, and the pieces of the depth that they span.
constexpr int64_t loads_in_flight = 8;
constexpr int64_t most_pieces_in_flight = 4;
/// Columns share their loads of the left operand.
constexpr int64_t most_columns = 4;
/// Small blocks spread few columns over more multiprocessors.
constexpr int64_t usual_threads = 128;

class VectorProduct {
 public:
  VectorProduct(ThreadBlock& block, ContractionOperands operands)
      : block_(block),
        builder_(block.builder()),
        emitter_(block.emitter()),
        operands_(std::move(operands)),
        form_(operands_.form()),
        is_quantized_(operands_.format().has_value()) {
    operands_.bound(block);
    choose_teams();
    write_formulas();
  }

  void generate() {
    // The rows come last, so that blocks that read the same weights run at the same time.
    const int64_t teams = threads_ / team_.size;
    const Shape grid{form_.batches, ceil_div(groups_, teams), form_.rows};
    block_.set_grid(product(grid), threads_);
    const Values index = block_.frame().unflatten(block_.block_index(), grid);
    const Value& thread = block_.thread();
    const Value in_block = quotient(thread, team_.size * team_.stride) * team_.stride + remainder(thread, team_.stride);
    const Value group = index[1] * teams + in_block;
    is_wanted_ = group < block_.size(groups_);
    column_ = group * columns_ + block_.member(team_);
    emitter_.with_indices(Form::batch, {index[0], index[2]}, [&] {
      emitter_.with_indices(group_index, {quotient(group, parts_), remainder(group, parts_)}, [&] { multiply(); });
    });
  }

 private:
  void choose_teams() {
    const double wanted = block_.options().wanted_blocks;
    const double all_columns = passes::typical(form_.columns) * passes::typical(form_.batches);
    if (const auto& format = operands_.format()) {
      lanes_ = ir::rows_in_word(format->bits);
      columns_ = vector_lanes;
      parts_ = format->panel / columns_;
      // Two parts are a sector of 32 bytes.
      team_.stride = all_columns >= 2 * wanted * static_cast<double>(format->panel) ? power_of_two_in(parts_, 4) : 2;
    } else {
      lanes_ = lanes_in_chunk(block_.node().operand(1).element());
      columns_ = power_of_two_in(form_.columns, power_of_two_for(all_columns / wanted / 16, 1, most_columns));
    }
    lanes_ = power_of_two_in(operands_.depth(), lanes_);
    groups_ = ceil_div(form_.columns, columns_);
    const double pieces = passes::typical(operands_.pieces(lanes_));
    const int64_t least = std::max(power_of_two_for(pieces, 1, warp_size / team_.stride), columns_);
    team_.size = power_of_two_for(pieces / most_pieces_in_flight, least, most_threads / team_.stride);
    const double all_threads = all_columns / static_cast<double>(columns_) * static_cast<double>(team_.size);
    threads_ =
        std::max(power_of_two_for(all_threads / wanted / 2, warp_size, usual_threads), team_.size * team_.stride);
    // Trips of equal length leave no nearly empty last one.
    const int64_t loads = form_.matrices * (is_quantized_ ? 2 : columns_);
    const auto most = static_cast<double>(std::clamp<int64_t>(loads_in_flight / loads, 1, most_pieces_in_flight));
    const double rounds = std::max(std::ceil(pieces / static_cast<double>(team_.size)), 1.0);
    in_flight_ = static_cast<int64_t>(std::ceil(rounds / std::ceil(rounds / most)));
  }

  /// Plain weights get a vector along the depth for each column, and quantized ones a vector of columns for each lane.
  void write_formulas() {
    ContractionOperands::Place place{.lanes = lanes_,
                                     .step = Dim::index(piece_index, operands_.pieces(lanes_)),
                                     .lane = Dim::index(lane_index, lanes_)};
    left_ = cast(operands_.left(Dim::index(Form::row, form_.rows), place), operands_.sum_type());
    block_.index_bound().cover(left_);
    const Dim group = Dim::index(group_index, ceil_div(groups_, parts_)) * parts_ + Dim::index(part_index, parts_);
    for (int64_t matrix = 0; matrix < form_.matrices; ++matrix) {
      for (int64_t k = 0; k < (is_quantized_ ? lanes_ : columns_); ++k) {
        if (is_quantized_) place.lane = k;
        const Dim column = group * columns_ + (is_quantized_ ? Dim::index(quad_index, columns_) : k);
        weights_.push_back(cast(operands_.right(matrix, column, place), operands_.sum_type()));
        block_.index_bound().cover(weights_.back());
      }
    }
  }

  [[nodiscard]] int64_t weight_index() const { return is_quantized_ ? quad_index : lane_index; }
  [[nodiscard]] int64_t weight_lanes() const { return is_quantized_ ? columns_ : lanes_; }
  void with_left(const ThreadBlock::Body& body) { emitter_.with_vector(lane_index, 0, lanes_, {}, body); }
  void with_weights(const ThreadBlock::Body& body) {
    emitter_.with_vector(weight_index(), 0, weight_lanes(), {}, body);
  }

  /// Runs `body` on the number of each piece of this thread in the trip from `first` on, with the piece bound.
  void for_each_piece(const Value& first, const std::function<void(int64_t)>& body) {
    for (int64_t k = 0; k < in_flight_; ++k) {
      const Value piece = first + block_.member(team_) + k * team_.size;
      builder_.when(is_wanted_ & (piece < block_.size(operands_.pieces(lanes_))),
                    [&] { emitter_.with_indices(piece_index, {piece}, [&] { body(k); }); });
    }
  }

  /// Member k of a team stores the k-th of its columns.
  void with_own_column(const ThreadBlock::Body& body) {
    const Value is_storing = block_.member(team_) < columns_;
    builder_.when(is_storing & (column_ < block_.size(form_.columns)),
                  [&] { emitter_.with_indices(Form::column, {column_}, body); });
  }

  void multiply() {
    constexpr uint64_t all = ~uint64_t{0};
    std::vector<EarlyLoads> lefts;
    std::vector<EarlyLoads> weights;
    for (int64_t k = 0; k < in_flight_; ++k) {
      lefts.emplace_back(block_, std::vector{left_}, index_bit(piece_index) | index_bit(lane_index), lane_index,
                         lanes_);
      weights.emplace_back(block_, weights_, all, weight_index(), weight_lanes());
    }
    const auto start_loads = [&](int64_t k) {
      with_weights([&] { weights[k].start(); });
      with_left([&] { lefts[k].start(); });
    };
    for_each_piece(0, start_loads);
    const Expr epilogue = operands_.epilogue();
    const EarlyLoads of_epilogue(block_, {epilogue}, all, Form::column, 1);
    with_own_column([&] { of_epilogue.start(); });
    if (operands_.prologue()) {
      for (const SharedReduction& reduction : shareable_reductions(left_)) {
        if (reduction.expr.index_mask() >> group_index == 0)
          emitter_.define(reduction.expr, reduce_in_team(block_, reduction, {threads_}));
      }
      if (operands_.depth().range().min > 0) emitter_.hoist(left_);
    }

    std::vector<Variable> sums;
    for (int64_t k = 0; k < form_.matrices * columns_; ++k)
      sums.emplace_back(builder_, kernel::Type{kernel::register_base(operands_.sum_type())}, 0);
    const int64_t trip = team_.size * in_flight_;
    builder_.loop(0, block_.size(operands_.pieces(lanes_)), trip, [&](const Value& first) {
      for_each_piece(first, [&](int64_t k) { add_products(lefts[k], weights[k], sums); });
      if (operands_.pieces(lanes_).range().max > trip) for_each_piece(first + trip, start_loads);
    });

    Values totals;
    for (const Variable& sum : sums) totals.push_back(sum.get());
    totals = block_.combine(totals, team_, std::plus());
    with_own_column([&] {
      of_epilogue.finish();
      for (int64_t matrix = 0; matrix < form_.matrices; ++matrix) {
        Value own = totals[matrix * columns_];
        for (int64_t k = 1; k < columns_; ++k)
          own = select(equal(block_.member(team_), k), totals[matrix * columns_ + k], own);
        emitter_.define(operands_.sum(matrix), own);
      }
      emitter_.store(block_.frame().result(), emitter_.emit(form_.result_start) + column_, epilogue);
    });
  }

  void add_products(const EarlyLoads& of_left, const EarlyLoads& of_weights, const std::vector<Variable>& sums) {
    const auto lane_of = [](const Value& vector, int64_t k) { return extract(vector, k, 1); };
    Value left;
    with_left([&] {
      of_left.finish();
      left = emitter_.emit(left_);
    });
    Values weights;
    with_weights([&] {
      of_weights.finish();
      for (const Expr& formula : weights_) weights.push_back(emitter_.emit(formula));
    });
    for (int64_t k = 0; k < std::ssize(sums); ++k) {
      Value sum = sums[k].get();
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        const Value weight =
            is_quantized_ ? lane_of(weights[k / columns_ * lanes_ + lane], k % columns_) : lane_of(weights[k], lane);
        const Value factor = lane_of(left, lane);
        sum = is_real(sum.base()) ? mul_add(factor, weight, sum) : sum + factor * weight;
      }
      sums[k].set(sum);
    }
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  kernel::FormulaEmitter& emitter_;
  ContractionOperands operands_;
  const Form& form_;
  bool is_quantized_;
  /// Of a piece of the depth, which a thread takes at once.
  int64_t lanes_ = 1;
  /// Of a group.
  int64_t columns_ = 1;
  /// The groups in a panel, and in all.
  int64_t parts_ = 1;
  Dim groups_;
  Team team_;
  int64_t threads_ = 0;
  /// The pieces that a thread takes in a trip.
  int64_t in_flight_ = 1;
  Expr left_;
  std::vector<Expr> weights_;
  Value is_wanted_;
  Value column_;
};

}  // namespace

void generate_vector_product(ThreadBlock& block, ContractionOperands operands) {
  VectorProduct(block, std::move(operands)).generate();
}

}  // namespace onnxc::backends::gpu
