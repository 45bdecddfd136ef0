#include <algorithm>
#include <bit>

#include "backends/cpu/blocking.h"
#include "backends/cpu/generators.h"
#include "backends/kernel/elements.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/packing.h"
#include "passes/lower/loop_nest.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;
using Form = ContractionForm;

constexpr int64_t cache_line = 64;
/// Up to this length of the reduction, the call and the trip of the sums through memory cost over a tenth. The tile is
/// then generated in place, with its epilogue unrolled, if that is at most this large.
constexpr int64_t longest_inlined_reduction = 160;
constexpr int64_t largest_unrolled_epilogue = 20;
/// Single rows only stream their weights, and each task starts that stream anew. So a thread has few, of at least this
/// size.
constexpr int64_t single_task_bytes = 256 << 10;
constexpr int64_t most_single_tasks = 16;
/// On Zen 3, two streams draw a third more from memory than one, and prefetch instructions a fifth less.
constexpr int64_t streams = 2;

class ContractionGenerator {
 public:
  ContractionGenerator(Frame& frame, const CpuTarget& target, Microkernels& microkernels)
      : frame_(frame),
        builder_(frame.builder()),
        target_(target),
        microkernels_(microkernels),
        emitter_(frame, target.lanes),
        form_(contraction_form(frame.node())),
        tiles_(form_.rows, target.tile_rows(form_.panel)),
        right_(frame, form_, target, microkernels),
        blocking_(choose_blocking(form_, tiles_, right_, target)),
        block_rows_(blocking_.block_tiles * tiles_.heights().front()) {}

  void generate() {
    KernelLaunch& launch = frame_.launch();
    const Dim steps = form_.batches * form_.columns * form_.taps * form_.depth;
    const Dim weight_bytes = ceil_div(steps * right_.block_bytes(), form_.panel * right_.block_steps());
    // 1 if the rows go one by one, else 0.
    const Dim single = min(max(right_.most_single_rows() + 1 - form_.rows, 0), min(right_.most_single_rows(), 1));
    const Dim parts =
        min(thread_count() * min(ceil_div(weight_bytes + 1, thread_count() * single_task_bytes), most_single_tasks),
            panels());
    launch.tasks = form_.batches *
                   (single * parts * min(form_.rows, 1) + (1 - single) * blocking_.row_blocks * blocking_.panel_blocks);
    launch.flops = 2 * form_.rows * steps * ir::elements_in_word(frame_.node().operand(0).element());
    launch.cycles = ceil_div(form_.rows * steps, 2 * target_.lanes) + ceil_div(steps, 4);
    allocate_scratch();
    builder_.when(not_equal(size(single), 0), [&] { generate_single_rows(parts); }, [&] { generate_tiles(); });
  }

 private:
  struct Slice {
    Value number;
    Value first_tap;
    Value taps;
    Value first;
    Value depth;
  };

  Value size(const Dim& dim) { return frame_.size(dim); }
  [[nodiscard]] Dim panels() const { return ceil_div(form_.columns, form_.panel); }
  [[nodiscard]] bool keeps_partial_sums() const { return !blocking_.tile_by_tile && blocking_.slices != 1; }

  void allocate_scratch() {
    const Dim block_panels = ceil_div(panels(), max(blocking_.panel_blocks, 1));
    row_table_ = frame_.scratch(form_.taps * block_rows_, Base::pointer);
    const bool padded = form_.run_exists != Expr::constant(ElementType::boolean, 1);
    if (padded) {
      const Dim length = ceil_div(form_.depth, target_.lanes) * target_.lanes;
      zeros_ = frame_.scratch(length);
      builder_.loop(0, size(length), target_.lanes, [&](const Value& at) {
        builder_.store(offset(zeros_, at), builder_.as(0, {Base::f32, target_.lanes}));
      });
    }
    if (right_.is_compact()) {
      expanded_ = frame_.scratch(blocking_.slice_taps * ceil_div(blocking_.slice_depth, right_.block_steps()) *
                                 right_.block_steps() * form_.panel);
    }
    sums_ =
        frame_.scratch((keeps_partial_sums() ? block_panels * block_rows_ : tiles_.heights().front()) * form_.panel);
  }

  Value operand_at(int64_t k, const Expr& position) {
    return offset(frame_.operand(k), emitter_.emit(position), storage_base(frame_.node().operand(k).element()));
  }

  void generate_tiles() {
    const Variable tabled(builder_, {Base::i64}, -1);
    frame_.for_each_task([&](const Value& task) {
      const Value rows_id = quotient(task, size(blocking_.panel_blocks));
      const Value batch = quotient(rows_id, size(blocking_.row_blocks));
      locate(remainder(rows_id, size(blocking_.row_blocks)), remainder(task, size(blocking_.panel_blocks)));
      emitter_.with_indices(Form::batch, {batch}, [&] {
        builder_.when(not_equal(tabled.get(), rows_id), [&] { fill_row_table(); });
        tabled.set(rows_id);
        weights_ = operand_at(1, form_.weights_start);
        blocking_.tile_by_tile ? multiply_tile_by_tile() : multiply_panel_by_panel();
      });
    });
  }

  void for_each_single_row(const std::function<void(const Value& row, const Value& elements)>& body) {
    builder_.loop(size(form_.rows), [&](const Value& row) {
      emitter_.with_indices(Form::row, {row}, [&] { body(row, operand_at(0, form_.run_start)); });
    });
  }

  /// The rows are one tile, and a task is one of the `parts` of the panels.
  void generate_single_rows(const Dim& parts) {
    const Dim words = right_.prepared_words();
    if (words != 0) {
      // Such weights have no batches.
      prepared_ = frame_.scratch(words * right_.most_single_rows());
      for_each_single_row([&](const Value& row, const Value& elements) {
        right_.prepare_row(elements, offset(prepared_, row * size(words)));
      });
    }
    frame_.for_each_task([&](const Value& task) {
      emitter_.with_indices(Form::batch, {quotient(task, size(parts))}, [&] {
        weights_ = operand_at(1, form_.weights_start);
        const Value part = remainder(task, size(parts));
        multiply_single_rows(part_start(part, size(panels()), size(parts)),
                             part_start(part + 1, size(panels()), size(parts)));
      });
    });
  }

  /// Goes through the panels as several streams at once, and then through any left over.
  void multiply_single_rows(const Value& first, const Value& end) {
    const Value sums = frame_.scratch(right_.most_single_rows() * streams * form_.panel);
    const Value length = quotient(end - first, streams);
    builder_.loop(end - first - length * (streams - 1), [&](const Value& turn) {
      const Value together = turn < length;
      const Value panel = first + select(together, turn, turn + length * (streams - 1));
      for_each_single_row([&](const Value& row, const Value& elements) {
        const auto multiply = [&](int64_t count) {
          Values starts;
          for (int64_t k = 0; k < count; ++k) starts.push_back(right_.at(weights_, panel + length * k, 0));
          right_.multiply_row(prepared_ ? offset(prepared_, row * size(right_.prepared_words())) : elements, starts,
                              offset(sums, row * (streams * form_.panel)));
        };
        builder_.when(together, [&] { multiply(streams); }, [&] { multiply(1); });
      });
      builder_.loop(select(together, streams, 1), [&](const Value& k) {
        finish_tile(0, panel + length * k, offset(sums, k * form_.panel), streams * form_.panel);
      });
    });
  }

  void locate(const Value& row_block, const Value& panel_block) {
    first_tile_ = part_start(row_block, size(tiles_.count()), size(blocking_.row_blocks));
    end_tile_ = part_start(row_block + 1, size(tiles_.count()), size(blocking_.row_blocks));
    first_panel_ = part_start(panel_block, size(panels()), size(blocking_.panel_blocks));
    end_panel_ = part_start(panel_block + 1, size(panels()), size(blocking_.panel_blocks));
    first_row_ = tiles_.first_row(frame_, first_tile_);
  }

  void fill_row_table() {
    const auto fill = [&](const Value& row, const Value& tap) {
      emitter_.with_indices(Form::tap, {tap}, [&] {
        Value run = operand_at(0, form_.run_start);
        if (zeros_) run = select(emitter_.emit(form_.run_exists), run, zeros_);
        builder_.store(offset(row_table_, tap * block_rows_ + (row - first_row_), Base::pointer), run);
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

  Slice slice_at(const Value& number) {
    const Value first_tap = quotient(number, size(blocking_.slices_per_tap)) * blocking_.slice_taps;
    const Value first = remainder(number, size(blocking_.slices_per_tap)) * blocking_.slice_depth;
    return {number, first_tap, lesser(form_.taps - first_tap, blocking_.slice_taps), first,
            lesser(size(form_.depth) - first, blocking_.slice_depth)};
  }

  Value weights_at(const Value& panel, const Slice& slice) {
    return right_.at(weights_, panel, slice.first_tap * size(form_.depth) + slice.first);
  }

  void multiply_tile_by_tile() {
    const Slice whole{0, 0, form_.taps, 0, size(form_.depth)};
    builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) {
      builder_.loop(first_panel_, end_panel_, 1, [&](const Value& panel) {
        builder_.when(
            stays_in_registers() ? is_whole(panel) : 0, [&] { multiply_in_registers(tile, panel, whole); },
            [&] {
              multiply(tile, panel, whole, sums_, weights_, 0);
              finish_tile(tile, panel, sums_, form_.panel);
            });
      });
    });
  }

  [[nodiscard]] bool stays_in_registers() const {
    return provably_at_most(form_.taps * form_.depth, longest_inlined_reduction) && form_.rows.is_constant() &&
           passes::formula_size(form_.epilogue) <= largest_unrolled_epilogue &&
           passes::formula_cost(form_.epilogue, {}) <= largest_unrolled_epilogue / 2.0;
  }

  Value is_whole(const Value& panel) {
    const Dim whole_panels = floor_div(form_.columns, form_.panel);
    return mod(form_.columns, form_.panel) == 0 ? Value(1) : whole_panels == 0 ? Value(0) : panel < size(whole_panels);
  }

  /// The epilogue, with the sum as an element of the extra operand, and that load.
  std::pair<Expr, Expr> epilogue_of(const Value& sums) {
    const Expr sum = Expr::load(emitter_.set_extra_operand(sums), ir::sum_type(frame_.node().operand(0).element()),
                                Dim::index(Form::column, form_.columns));
    const auto is_sum = [&](const Expr& part) {
      return part.kind() == Expr::Kind::accumulator ? std::optional(sum) : std::nullopt;
    };
    return {transform(form_.epilogue, is_sum), sum};
  }

  void multiply_in_registers(const Value& tile, const Value& panel, const Slice& slice) {
    const Value first_row = tiles_.first_row(frame_, tile);
    const std::pair<Expr, Expr> epilogue = epilogue_of({});
    tiles_.for_each_height(builder_, tiles_.height(frame_, tile), [&](int64_t rows) {
      const RegisterTile sums(builder_, rows, form_.panel, target_.lanes, right_.dot());
      sums.add(product_of(tile, panel, slice));
      for (int64_t row = 0; row < rows; ++row) {
        emitter_.with_indices(Form::row, {first_row + row}, [&] {
          const Value start = emitter_.emit(form_.result_start);
          for (int64_t column = 0; column < form_.panel; column += target_.lanes) {
            const Value at = panel * form_.panel + column;
            emitter_.with_vector(Form::column, at, target_.lanes, {}, [&] {
              emitter_.define(epilogue.second, sums.sum(row, column).get());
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
          select(last, weights_at(end_panel_, slice_at(0)), weights_at(first_panel_, slice_at(number + 1)));
      // The tiles take turns to fetch the weights that come next, at an even pace.
      const Value step = lesser(
          quotient(Microkernels::unroll * right_.block_bytes() / right_.block_steps() - 1, end_tile_ - first_tile_) + 1,
          cache_line);
      const Value share = step * slice.taps * quotient(slice.depth, Microkernels::unroll);
      builder_.loop(first_panel_, end_panel_, 1, [&](const Value& panel) {
        const Value next = select(panel + 1 < end_panel_, weights_at(panel + 1, slice), after_block);
        if (expanded_) right_.expand(weights_at(panel, slice), slice.taps * slice.depth, expanded_);
        builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) {
          const Value row = (panel - first_panel_) * block_rows_ + (tiles_.first_row(frame_, tile) - first_row_);
          const Value sums = keeps_partial_sums() ? offset(sums_, row * form_.panel) : sums_;
          multiply(tile, panel, slice, sums, offset(next, (tile - first_tile_) * share, Base::i8), step);
          builder_.when(last, [&] { finish_tile(tile, panel, sums, form_.panel); });
        });
      });
    });
  }

  TileProduct product_of(const Value& tile, const Value& panel, const Slice& slice) {
    const Value entry = slice.first_tap * block_rows_ + (tiles_.first_row(frame_, tile) - first_row_);
    return {.row_table = offset(row_table_, entry, Base::pointer),
            .table_stride = block_rows_,
            .taps = slice.taps,
            .first = slice.first,
            .depth = slice.depth,
            .weights = expanded_ ? expanded_ : weights_at(panel, slice),
            .sums_stride = form_.panel,
            .accumulate = slice.number,
            .dot = right_.dot()};
  }

  void multiply(const Value& tile, const Value& panel, const Slice& slice, const Value& sums, const Value& prefetch,
                const Value& prefetch_step) {
    TileProduct product = product_of(tile, panel, slice);
    product.sums = sums;
    product.prefetch = prefetch;
    product.prefetch_step = prefetch_step;
    microkernels_.call(builder_, tiles_, tiles_.height(frame_, tile), form_.panel, product);
  }

  /// Applies the epilogue while the tile is in the first-level cache.
  void finish_tile(const Value& tile, const Value& panel, const Value& sums, int64_t stride) {
    const Value first_row = tiles_.first_row(frame_, tile);
    const Value first_column = panel * form_.panel;
    const auto finish_rows = [&](const Dim& columns) {
      builder_.loop(tiles_.height(frame_, tile), [&](const Value& row) {
        const Expr element = epilogue_of(offset(sums, row * stride - first_column)).first;
        emitter_.with_indices(Form::row, {first_row + row}, [&] {
          const Value start = emitter_.emit(form_.result_start);
          emitter_.hoist(element);
          // A panel of three registers would be widened to four.
          const int64_t width = std::has_single_bit(static_cast<uint64_t>(form_.panel)) ? form_.panel : target_.lanes;
          emitter_.for_each_vector(Form::column, first_column, size(columns), columns,
                                   columns == form_.panel ? width : target_.lanes,
                                   [&](const Value& at) { emitter_.store(frame_.result(), start + at, element); });
        });
      });
    };
    builder_.when(
        is_whole(panel), [&] { finish_rows(form_.panel); }, [&] { finish_rows(mod(form_.columns, form_.panel)); });
  }

  Frame& frame_;
  Builder& builder_;
  const CpuTarget& target_;
  Microkernels& microkernels_;
  FormulaEmitter emitter_;
  Form form_;
  RowTiles tiles_;
  RightOperand right_;
  Blocking blocking_;
  int64_t block_rows_;

  Value row_table_;
  Value zeros_;
  Value sums_;
  Value expanded_;
  Value prepared_;
  // Of the current task.
  Value weights_;
  Value first_tile_;
  Value end_tile_;
  Value first_row_;
  Value first_panel_;
  Value end_panel_;
};

}  // namespace

void generate_contraction(Frame& frame, const CpuTarget& target, Microkernels& microkernels) {
  if (frame.node().result().type().element_count() != 0) ContractionGenerator(frame, target, microkernels).generate();
}

}  // namespace onnxc::backends::cpu
