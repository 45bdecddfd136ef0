#include <algorithm>

#include "backends/cpu/kernels/blocking.h"
#include "backends/cpu/kernels/diagonal_tile.h"
#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/streamed_rows.h"
#include "backends/cpu/kernels/view_address.h"
#include "backends/cpu/kernels/winograd_conv.h"
#include "compiler/ir/conv_weights.h"
#include "passes/analysis/loop_nest.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;
using Form = ContractionForm;

/// Up to this length of the reduction, the call and the trip of the sums through memory cost over a tenth. The tile is
/// then generated in place, with its epilogue unrolled, if that is at most this large.
constexpr int64_t longest_inlined_reduction = 160;
constexpr int64_t largest_unrolled_epilogue = 20;

bool has_zeros(const Expr& view) {
  return view.is(ir::ScalarOp::select) ? has_zeros(view.argument(1)) || has_zeros(view.argument(2))
                                       : view.kind() == Expr::Kind::constant;
}

class TileGenerator : ContractionParts {
 public:
  TileGenerator(Frame& frame, const CpuTarget& target, Microkernels& microkernels)
      : ContractionParts(frame, target, microkernels),
        microkernels_(microkernels),
        diagonals_{conv_weights(frame.node()).group_width, form_.panel},
        tiles_(form_.rows,
               has_diagonals() ? diagonals_.most_rows(target) : target.tile_rows(right_.microkernel(), form_.panel)),
        rounded_(right_.is_rounded() ? std::optional(right_.rounded(tiles_.heights().front())) : std::nullopt),
        summed_(rounded_ ? rounded_->in_blocks() : form_),
        blocking_(choose_blocking(summed_, tiles_, right_, target, has_diagonals())),
        block_rows_(blocking_.block_tiles * tiles_.heights().front()) {}

  [[nodiscard]] Dim tasks() const {
    return form_.batches * blocking_.row_blocks * blocking_.panel_blocks * blocking_.row_parts;
  }

  void generate() {
    allocate_scratch();
    const Variable tabled(builder_, {Base::i64}, -1);
    const Variable rounded(builder_, {Base::i64}, -1);
    frame_.for_each_task([&](const Value& number) {
      const Value parts = size(blocking_.row_parts);
      const Value task = quotient(number, parts);
      const Value part = remainder(number, parts);
      // Adjacent batches take turns on a block of rows. They share its table, and its lines of the cache.
      const bool shared = form_.adjacent_batches;
      const Value rows_id = quotient(task, size(blocking_.panel_blocks));
      const Value inner_count = size(shared ? form_.batches : blocking_.row_blocks);
      const Value outer = quotient(rows_id, inner_count);
      const Value inner = remainder(rows_id, inner_count);
      const Value batch = shared ? inner : outer;
      const Value table_id = (shared ? outer : rows_id) * parts + part;
      locate((shared ? outer : inner) * parts + part, remainder(task, size(blocking_.panel_blocks)));
      batch_offset_ = shared ? batch * size(form_.depth) : Value(0);
      builder_.when(not_equal(tabled.get(), table_id), [&] {
        emitter_.with_indices(Form::batch, {shared ? Value(0) : batch}, [&] { fill_row_table(); });
      });
      tabled.set(table_id);
      const Value slots_id = rows_id * parts + part;
      builder_.when(rounded_ && !blocking_.tile_by_tile ? not_equal(rounded.get(), slots_id) : 0, [&] {
        builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) { round_tile(tile); });
        rounded.set(slots_id);
      });
      emitter_.with_indices(Form::batch, {batch}, [&] {
        weights_ = matrices();
        blocking_.tile_by_tile ? multiply_tile_by_tile() : multiply_panel_by_panel();
      });
    });
  }

 private:
  struct Slice {
    Value number;
    Value first_tap;
    Value taps;
    Value first;
    Value depth;
  };

  [[nodiscard]] bool has_diagonals() const { return diagonals_.group_width != 0; }
  [[nodiscard]] bool keeps_partial_sums() const { return !blocking_.tile_by_tile && blocking_.slices != 1; }
  /// Whether each tile of a block has its own sums, because they are not finished at once.
  [[nodiscard]] bool keeps_all_tiles() const {
    return keeps_partial_sums() || (!blocking_.tile_by_tile && form_.matrices > 1);
  }
  /// The sums of one panel of one matrix.
  [[nodiscard]] int64_t panel_sums() const {
    return (keeps_all_tiles() ? block_rows_ : tiles_.heights().front()) * form_.panel;
  }

  void allocate_scratch() {
    const Dim block_panels = ceil_div(panels(), max(blocking_.panel_blocks, 1));
    row_table_ = frame_.scratch(form_.taps * block_rows_, Base::pointer);
    if (has_zeros(form_.run)) {
      const Dim run = has_diagonals() ? form_.columns : form_.depth * (form_.adjacent_batches ? form_.batches : 1);
      zeros_ = make_zeros(frame_, run, target_.lanes);
    }
    if (rounded_)
      slots_ = frame_.scratch((blocking_.tile_by_tile ? 1 : blocking_.block_tiles) * rounded_->slot_words());
    if (right_.is_compact()) {
      expanded_ = frame_.scratch(blocking_.slice_taps * ceil_div(blocking_.slice_depth, right_.block_steps()) *
                                 right_.block_steps() * form_.panel);
    }
    sums_ = frame_.scratch((keeps_partial_sums() ? block_panels : 1) * form_.matrices * panel_sums());
  }

  void locate(const Value& row_block, const Value& panel_block) {
    const Value row_blocks = size(blocking_.row_blocks * blocking_.row_parts);
    first_tile_ = part_start(row_block, size(tiles_.count()), row_blocks);
    end_tile_ = part_start(row_block + 1, size(tiles_.count()), row_blocks);
    first_panel_ = part_start(panel_block, size(panels()), size(blocking_.panel_blocks));
    end_panel_ = part_start(panel_block + 1, size(panels()), size(blocking_.panel_blocks));
    first_row_ = tiles_.first_row(frame_, first_tile_);
  }

  void fill_row_table() {
    const auto fill = [&](const Value& row, const Value& tap) {
      emitter_.with_indices(Form::tap, {tap}, [&] {
        builder_.store(offset(row_table_, tap * block_rows_ + (row - first_row_), Base::pointer), run_start(zeros_));
      });
    };
    builder_.loop(first_row_, tiles_.first_row(frame_, end_tile_), 1, [&](const Value& row) {
      emitter_.with_indices(Form::row, {row}, [&] {
        constexpr int64_t most_unrolled_taps = 9;
        if (form_.taps > most_unrolled_taps)
          return builder_.loop(form_.taps, [&](const Value& tap) { fill(row, tap); });
        for (int64_t tap = 0; tap < form_.taps; ++tap) fill(row, tap);
      });
    });
  }

  Value slot_of(const Value& tile) {
    return blocking_.tile_by_tile ? slots_ : offset(slots_, (tile - first_tile_) * rounded_.value().slot_words());
  }

  void round_tile(const Value& tile) {
    rounded_.value().round(offset(row_table_, tiles_.first_row(frame_, tile) - first_row_, Base::pointer), block_rows_,
                           batch_offset_, tiles_.height(frame_, tile), slot_of(tile));
  }

  Slice slice_at(const Value& number) {
    const Value first_tap = quotient(number, size(blocking_.slices_per_tap)) * blocking_.slice_taps;
    const Value first = remainder(number, size(blocking_.slices_per_tap)) * blocking_.slice_depth;
    return {number, first_tap, lesser(summed_.taps - first_tap, blocking_.slice_taps), first,
            lesser(size(summed_.depth) - first, blocking_.slice_depth)};
  }

  Value weights_at(int64_t matrix, const Value& panel, const Slice& slice) {
    return right_.at(weights_[matrix], panel, slice.first_tap * size(summed_.depth) + slice.first);
  }

  void multiply_tile_by_tile() {
    const Slice whole{0, 0, summed_.taps, 0, size(summed_.depth)};
    builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) {
      if (rounded_) round_tile(tile);
      builder_.loop(first_panel_, end_panel_, 1, [&](const Value& panel) {
        builder_.when(
            stays_in_registers() ? is_whole(panel) : 0, [&] { multiply_in_registers(tile, panel, whole); },
            [&] {
              for (int64_t matrix = 0; matrix < form_.matrices; ++matrix) {
                multiply(tile, product_of(tile, weights_at(matrix, panel, whole), whole),
                         offset(sums_, matrix * panel_sums()), weights_[0], 0);
              }
              finish_tile(tile, panel, sums_);
            });
      });
    });
  }

  [[nodiscard]] bool stays_in_registers() const {
    return provably_at_most(summed_.taps * summed_.depth, longest_inlined_reduction) && form_.rows.is_constant() &&
           (!rounded_ || summed_.taps == 1) && form_.matrices == 1 &&
           passes::formula_size(form_.epilogue) <= largest_unrolled_epilogue &&
           passes::formula_cost(form_.epilogue, {}) <= largest_unrolled_epilogue / 2.0;
  }

  Values sums_in_registers(const Value& tile, int64_t rows, const Value& weights, const Slice& slice) {
    if (rounded_) return rounded_->multiply_in_registers(rows, slot_of(tile), weights);
    const RegisterTile registers(builder_, right_.microkernel(), rows, form_.panel, target_.lanes);
    registers.add(product_of(tile, weights, slice));
    Values sums;
    for (int64_t k = 0; k < rows * form_.panel; k += target_.lanes)
      sums.push_back(registers.sum(k / form_.panel, k % form_.panel).get());
    return sums;
  }

  void multiply_in_registers(const Value& tile, const Value& panel, const Slice& slice) {
    const Value first_row = tiles_.first_row(frame_, tile);
    const std::pair<Expr, Expr> epilogue = epilogue_of({});
    tiles_.for_each_height(builder_, tiles_.height(frame_, tile), [&](int64_t rows) {
      const Values sums = sums_in_registers(tile, rows, weights_at(0, panel, slice), slice);
      for (int64_t row = 0; row < rows; ++row) {
        emitter_.with_indices(Form::row, {first_row + row}, [&] {
          const Value start = emitter_.emit(form_.result_start);
          for (int64_t column = 0; column < form_.panel; column += target_.lanes) {
            const Value at = panel * form_.panel + column;
            emitter_.with_vector(Form::column, at, target_.lanes, {}, [&] {
              emitter_.define(epilogue.second, sums[(row * form_.panel + column) / target_.lanes]);
              emitter_.store(frame_.result(), start + at, epilogue.first);
            });
          }
        });
      }
    });
  }

  void multiply_panel_by_panel() {
    builder_.loop(size(blocking_.slices), [&](const Value& number) {
      const Slice slice = slice_at(number);
      const Value last = equal(number + 1, size(blocking_.slices));
      const Value after_block =
          select(last, weights_at(0, end_panel_, slice_at(0)), weights_at(0, first_panel_, slice_at(number + 1)));
      // The tiles take turns to fetch the weights that come next, at an even pace.
      const Value even =
          quotient(Microkernels::unroll * right_.block_bytes() / right_.block_steps() - 1, end_tile_ - first_tile_) + 1;
      const Value step = rounded_ ? lesser(even, Microkernels::unroll * cache_line) : even;
      const Value share = step * slice.taps * quotient(slice.depth, Microkernels::unroll);
      builder_.loop(first_panel_, end_panel_, 1, [&](const Value& panel) {
        const Value next_panel = select(panel + 1 < end_panel_, weights_at(0, panel + 1, slice), after_block);
        const Value of_panel =
            offset(sums_, keeps_partial_sums() ? (panel - first_panel_) * (form_.matrices * panel_sums()) : 0);
        for (int64_t matrix = 0; matrix < form_.matrices; ++matrix) {
          const bool closes = matrix + 1 == form_.matrices;
          const Value weights = weights_at(matrix, panel, slice);
          const Value next = closes ? next_panel : weights_at(matrix + 1, panel, slice);
          if (expanded_) right_.expand(weights, slice.taps * slice.depth, expanded_);
          builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) {
            const Value row = keeps_all_tiles() ? tiles_.first_row(frame_, tile) - first_row_ : 0;
            const Value sums = offset(of_panel, row * form_.panel);
            const TileProduct product = product_of(tile, expanded_ ? expanded_ : weights, slice);
            if (has_diagonals()) {
              multiply_diagonals(tile, panel, product, sums);
            } else {
              multiply(tile, product, offset(sums, matrix * panel_sums()),
                       offset(next, (tile - first_tile_) * share, Base::i8), step);
            }
            if (closes) builder_.when(last, [&] { finish_tile(tile, panel, sums); });
          });
        }
      });
    });
  }

  TileProduct product_of(const Value& tile, const Value& weights, const Slice& slice) {
    const Value entry = slice.first_tap * block_rows_ + (tiles_.first_row(frame_, tile) - first_row_);
    return {.row_table = offset(row_table_, entry, Base::pointer),
            .table_stride = block_rows_,
            .taps = slice.taps,
            .first = rounded_ ? slice.first_tap : batch_offset_ + slice.first,
            .depth = slice.depth,
            .weights = weights,
            .sums_stride = form_.panel,
            .accumulate = slice.number};
  }

  void multiply(const Value& tile, TileProduct product, const Value& sums, const Value& prefetch,
                const Value& prefetch_step) {
    product.sums = sums;
    product.prefetch = prefetch;
    product.prefetch_step = prefetch_step;
    if (rounded_) return rounded_->multiply(tiles_, tiles_.height(frame_, tile), slot_of(tile), product);
    microkernels_.call(builder_, right_.microkernel(), tiles_, tiles_.height(frame_, tile), form_.panel, product);
  }

  void multiply_diagonals(const Value& tile, const Value& panel, TileProduct product, const Value& sums) {
    product.first = panel * form_.panel;
    product.sums = sums;
    tiles_.for_each_height(builder_, tiles_.height(frame_, tile), [&](int64_t rows) {
      const auto call = [&](int64_t channels) { diagonals_.call(builder_, microkernels_, rows, channels, product); };
      builder_.when(is_whole(panel), [&] { call(form_.panel); }, [&] { call(form_.columns.value() % form_.panel); });
    });
  }

  void finish_tile(const Value& tile, const Value& panel, const Value& sums) {
    finish_rows(tiles_.first_row(frame_, tile), tiles_.height(frame_, tile), panel, sums, form_.panel, panel_sums());
  }

  Microkernels& microkernels_;
  DiagonalTile diagonals_;
  RowTiles tiles_;
  std::optional<RoundedProducts> rounded_;
  /// With the taps and the depth that the microkernel goes through.
  Form summed_;
  Blocking blocking_;
  int64_t block_rows_;

  Value row_table_;
  Value zeros_;
  Value sums_;
  Value expanded_;
  Value slots_;
  // Of the current task.
  Values weights_;
  /// In words, from the rows in the table.
  Value batch_offset_;
  Value first_tile_;
  Value end_tile_;
  Value first_row_;
  Value first_panel_;
  Value end_panel_;
};

}  // namespace

void generate_contraction(Frame& frame, const CpuTarget& target, Microkernels& microkernels) {
  if (frame.node().result().type().element_count() == 0) return;
  if (conv_weights(frame.node()).tile != 0) return generate_winograd_conv(frame, target, microkernels);
  TileGenerator tiles(frame, target, microkernels);
  StreamedRows rows(frame, target, microkernels);
  const Dim streamed = rows.is_chosen();
  rows.estimate(frame.launch());
  frame.launch().tasks = streamed * rows.tasks() + (1 - streamed) * tiles.tasks();
  frame.builder().when(not_equal(frame.size(streamed), 0), [&] { rows.generate(); }, [&] { tiles.generate(); });
}

}  // namespace onnxc::backends::cpu
