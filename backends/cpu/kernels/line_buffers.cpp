#include "backends/cpu/kernels/line_buffers.h"

#include <algorithm>

#include "backends/kernel/elements.h"
#include "backends/kernel/formula_emitter.h"
#include "backends/kernel/running_total.h"
#include "compiler/ir/positions.h"
#include "passes/analysis/windows.h"

// A task is a block of rows and columns of one plane. It first writes the lines that the block reads into scratch
// space, with their padding, so that the window then slides over them with no test and no mask:
//
//     line 0   p p x x x x x x x x p p . .      p  padding
//     line 1   p p x x x x x x x x p p . .      x  the input, or for a pool its reduction down the window
//              |<-------- pitch -------->|      .  read only by lanes that are not stored
//
// A pool thus takes as many steps as the sides of its window have in sum. A convolution computes several rows at once,
// which share their loads.

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// The lines of a task take half of a first-level cache, and are about this many elements long at most.
constexpr int64_t buffer_bytes = 20 << 10;
constexpr int64_t longest_line = 384;
/// A total of this many taps in a row takes so long that the CPU cannot overlap it with the next by itself.
constexpr int64_t long_chain = 8;
constexpr int64_t vectors_of_long_chain = 4;
/// Enough totals to keep two multipliers with a latency of four cycles busy.
constexpr int64_t most_totals = 8;
constexpr int64_t spare_registers = 4;
/// Beyond so many steps in all, the taps along a line are a loop.
constexpr int64_t most_unrolled_steps = 80;

int64_t round_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

class LineBufferGenerator {
 public:
  LineBufferGenerator(Frame& frame, const CpuTarget& target, const ir::Compute& loops, const SlidingWindow& sliding)
      : frame_(frame),
        builder_(frame.builder()),
        emitter_(frame, target.lanes),
        loops_(loops),
        sliding_(sliding),
        across_(sliding.across),
        down_(sliding.down),
        last_(std::ssize(loops.shape) - 1),
        lanes_(target.lanes),
        stored_(storage_base(sliding.line.type())) {
    const int64_t height = loops.shape[last_ - 1].range().max;
    // Besides the totals, registers hold the inputs from the first row's tap to the last row's, and a few more.
    if (down_.taps() > 1)
      rows_at_once_ = std::min({(target.registers - spare_registers) / (1 + down_.stride), height, most_totals});
    width_ = lanes_ *
             (rows_at_once_ == 1 && across_.stride == 1 && across_.taps() >= long_chain ? vectors_of_long_chain : 1);
    columns_ = std::min(round_up(longest_line / across_.stride, vectors_of_long_chain * lanes_),
                        round_up(std::min(loops.shape.back().range().max, longest_line), lanes_));
    // Stores may run over by a vector. An odd pitch, in vectors, spreads the lines over the sets of the cache.
    pitch_ = ((round_up(across_.stride * columns_ + across_.span(), lanes_) / lanes_ + 2) | 1) * lanes_;
    const int64_t fitting = (buffer_bytes / (pitch_ * bytes_of(stored_)) - down_.span()) / down_.stride + 1;
    rows_ = round_up(std::clamp<int64_t>(fitting, 1, height), rows_at_once_);
  }

  void generate() {
    const Shape& shape = loops_.shape;
    Shape tasks = shape;
    tasks[last_ - 1] = ceil_div(shape[last_ - 1], rows_);
    tasks[last_] = ceil_div(shape[last_], columns_);
    frame_.launch().tasks = product(tasks);
    const Value buffer = frame_.scratch(lines_for(rows_).known().value() * pitch_ + lanes_, stored_);
    const auto counts_taps = [&](const Expr& part) {
      return part.is(ir::ScalarOp::cast) && part.type() == ElementType::f32 && part.index_mask() == index_bit(last_) &&
             part.argument(0).kind() == Expr::Kind::dim;
    };
    for (const Expr& part : passes::parts_of({loops_.element}, counts_taps))
      by_column_.emplace_back(part, frame_.scratch(columns_));
    // The first element after the padding is aligned.
    const bool has_margin = !sliding_.begins.empty() && sliding_.begins[0].is_constant();
    const int64_t shift = has_margin ? mod(-sliding_.begins[0], lanes_).value() : 0;
    frame_.for_each_task([&](const Value& task) {
      Values index = frame_.unflatten(task, tasks);
      const auto start_along = [&](int64_t axis, int64_t step) { return tasks[axis] == 1 ? 0 : index[axis] * step; };
      const auto count_along = [&](int64_t axis, int64_t step) {
        return lesser(frame_.size(shape[axis]) - start_along(axis, step), step);
      };
      const Value top = start_along(last_ - 1, rows_);
      const Value left = start_along(last_, columns_);
      const Block block{top, count_along(last_ - 1, rows_), left, count_along(last_, columns_)};
      // Lines, and the places in them, are counted from the start of the plane.
      lines_ = offset(buffer, shift - top * (down_.stride * pitch_) - left * across_.stride, stored_);
      lines_operand_ = emitter_.set_extra_operand(lines_);
      index.resize(last_ - 1);
      emitter_.with_indices(0, index, [&] {
        fill_lines(block);
        fill_columns(block);
        slide(block);
      });
    });
  }

 private:
  struct Block {
    Value top;
    Value height;
    Value left;
    Value width;
  };

  [[nodiscard]] Value lines_for(const Value& rows) const { return (rows - 1) * down_.stride + down_.span(); }

  /// As FormulaEmitter::for_each_vector takes it.
  [[nodiscard]] Dim extent_of(const Value& count) const {
    return count.known() ? Dim(*count.known()) : Dim::symbol("count", {0, pitch_});
  }

  void fill_lines(const Block& block) {
    const Value first = block.left * across_.stride;
    const Value past = first + (block.width - 1) * across_.stride + across_.span();
    Value begin = first;
    Value end = past;
    for (const Dim& bound : sliding_.begins) begin = greater(begin, frame_.size(bound));
    for (const Dim& bound : sliding_.ends) end = lesser(end, frame_.size(bound));
    begin = lesser(begin, past);
    end = greater(end, begin);
    const Value count = end - begin;
    const Value top = block.top * down_.stride;
    builder_.loop(top, top + lines_for(block.height), 1, [&](const Value& line) {
      // Each store is a whole vector, and what runs over is mended by the next.
      const auto store = [&](const Value& at, int64_t lanes, const Expr& element) {
        emitter_.with_vector(last_, at, lanes, {}, [&] { emitter_.store(lines_, line * pitch_ + at, element); });
      };
      const auto pad = [&](const Value& at) { store(at, lanes_, sliding_.padding); };
      emitter_.with_indices(last_ - 1, {line}, [&] {
        if (!sliding_.begins.empty()) builder_.loop(first, begin, lanes_, pad);
        emitter_.for_each_vector(last_, begin, count, extent_of(count), 2 * lanes_, [&](const Value& at) {
          emitter_.emit(sliding_.line);
          store(at, emitter_.lanes(), sliding_.line);
        });
        if (!sliding_.ends.empty()) builder_.loop(end, past, lanes_, pad);
      });
    });
  }

  void fill_columns(const Block& block) {
    builder_.loop(0, block.width, lanes_, [&](const Value& column) {
      emitter_.with_vector(last_, block.left + column, lanes_, {}, [&] {
        for (const auto& [part, values] : by_column_) emitter_.store(values, column, part);
      });
    });
  }

  /// While the window slides, memory would be idle. This asks for the input of the same place in a later block: the one
  /// below in an image, and the one to the right in a signal.
  void prefetch_input(const Value& row, const Value& at) {
    if (sliding_.line.reduction_depth() > 0) return;
    const bool is_image = down_.taps() > 1;
    const Value first_line = is_image ? lines_for(row + rows_) : row;
    const Value first_place = (is_image ? at : at + columns_) * across_.stride;
    const int64_t vectors = (emitter_.lanes() + lanes_ - 1) / lanes_ * across_.stride;
    for (const Expr& load : passes::loads_along({sliding_.line}, last_)) {
      if (load.argument(0).kind() != Expr::Kind::dim || bit_width(load.type()) < 8) continue;
      for (int64_t k = 0; k < down_.stride * vectors; ++k) {
        emitter_.with_indices(last_ - 1, {first_line + k / vectors, first_place + k % vectors * lanes_}, [&] {
          const Value position = emitter_.first_lane(load.argument(0).dim());
          builder_.prefetch(offset(frame_.operand(load.operand()), position, storage_base(load.type())));
        });
      }
    }
  }

  void slide(const Block& block) {
    const Shape& shape = loops_.shape;
    const Dim position = flatten_index(indices_over(shape), shape);
    const Value bottom = block.top + block.height;
    const bool is_ragged = mod(shape[last_ - 1], rows_at_once_) != 0;
    builder_.loop(block.top, bottom, rows_at_once_, [&](const Value& row) {
      emitter_.for_each_vector(last_, block.left, block.width, shape.back(), width_, [&](const Value& at) {
        const Values totals = reduce(row, at);
        for (const auto& [part, values] : by_column_)
          emitter_.define(part, builder_.load({Base::f32, emitter_.lanes()}, offset(values, at - block.left)));
        for (int64_t k = 0; k < rows_at_once_; ++k) {
          prefetch_input(row + k, at);
          builder_.when(k > 0 && is_ragged ? row + k < bottom : 1, [&] {
            emitter_.with_indices(last_ - 1, {row + k}, [&] {
              emitter_.define(sliding_.window, totals[k]);
              const Value place = emitter_.first_lane(position);
              emitter_.store(frame_.result(), place, loops_.element);
              // Prefetchers do not follow this many rows.
              if (rows_at_once_ == 1) return;
              const Value below = place + frame_.size(shape.back() * rows_at_once_);
              builder_.prefetch(offset(frame_.result(), below, storage_base(loops_.element.type())));
            });
          });
        }
      });
    });
  }

  /// The term of a tap for the row that is `k` below the current one. The tap along the line is still an index.
  [[nodiscard]] Expr term_of(int64_t k, int64_t tap_down) const {
    const std::vector<Dim> index = indices_over(loops_.shape);
    const Dim line = (index[last_ - 1] + k) * down_.stride + tap_down * down_.dilation;
    const Dim tap = Dim::index(across_.reduction.bound_index(), across_.taps());
    const Dim place = index[last_] * across_.stride + tap * across_.dilation;
    const Expr input = Expr::load(lines_operand_, sliding_.line.type(), line * pitch_ + place);
    if (sliding_.weight.empty()) return input;
    if (down_.reduction.empty()) return input * sliding_.weight;
    return input * substitute(sliding_.weight, ir::index_to(down_.reduction.bound_index(), tap_down));
  }

  /// The totals of all lanes from `at` on, for each of the rows from `row` on.
  Values reduce(const Value& row, const Value& at) {
    const int64_t lanes = emitter_.lanes();
    const auto add_taps = [&](const Value& tap, Values totals) {
      emitter_.with_vector(last_, at, lanes, {}, [&] {
        emitter_.with_indices(last_ - 1, {row}, [&] {
          emitter_.with_indices(across_.reduction.bound_index(), {tap}, [&] {
            for (int64_t tap_down = 0; tap_down < down_.taps(); ++tap_down) {
              for (int64_t k = 0; k < rows_at_once_; ++k)
                totals[k] = add_term(emitter_, sliding_.window, totals[k], term_of(k, tap_down));
            }
          });
        });
      });
      return totals;
    };
    Values totals(rows_at_once_);
    if (across_.taps() * down_.taps() * rows_at_once_ * lanes / lanes_ <= most_unrolled_steps) {
      for (int64_t tap = 0; tap < across_.taps(); ++tap) totals = add_taps(tap, totals);
      return totals;
    }
    const Type type{register_base(sliding_.window.type()), lanes};
    std::vector<Variable> running;
    for (int64_t k = 0; k < rows_at_once_; ++k)
      running.emplace_back(builder_, type, empty_total(builder_, sliding_.window));
    builder_.loop(across_.taps(), [&](const Value& tap) {
      std::ranges::transform(running, totals.begin(), &Variable::get);
      totals = add_taps(tap, totals);
      for (int64_t k = 0; k < rows_at_once_; ++k) running[k].set(totals[k]);
    });
    std::ranges::transform(running, totals.begin(), &Variable::get);
    return totals;
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  const ir::Compute& loops_;
  const SlidingWindow& sliding_;
  const Slide& across_;
  const Slide& down_;
  int64_t last_;
  int64_t lanes_;
  Base stored_;
  /// What is computed in registers at a time.
  int64_t rows_at_once_ = 1;
  int64_t width_ = 0;
  /// Of a whole block.
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t pitch_ = 0;
  /// Parts of the element that a task computes once for each column, such as the divisor of an average, and where.
  std::vector<std::pair<Expr, Value>> by_column_;
  Value lines_;
  int64_t lines_operand_ = 0;
};

}  // namespace

void generate_with_line_buffers(Frame& frame, const CpuTarget& target, const ir::Compute& loops,
                                const SlidingWindow& sliding) {
  LineBufferGenerator(frame, target, loops, sliding).generate();
}

}  // namespace onnxc::backends::cpu
