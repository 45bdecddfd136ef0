#include <limits>

#include "backends/cpu/generators.h"
#include "backends/kernel/formula_emitter.h"
#include "backends/kernel/maths.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// Tiles of queries that share one pass over the keys. Their scores stay in the cache for thousands of keys.
constexpr int64_t block_tiles = 4;
constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// A task is one block of queries of one head. The keys and values of a head are evaluated and packed once for all of
/// its tasks that a thread takes in a row, so only a block's scores ever exist.
class AttentionGenerator {
 public:
  AttentionGenerator(Frame& frame, const CpuTarget& target, Microkernels& microkernels)
      : frame_(frame),
        builder_(frame.builder()),
        microkernels_(microkernels),
        emitter_(frame, target.lanes),
        op_(*frame.node().as<ir::FusedAttention>()),
        row_axis_(std::ssize(op_.shape) - 2),
        lanes_(target.lanes),
        panel_(2 * target.lanes),
        tiles_(op_.shape[row_axis_], target.tile_rows(panel_)),
        block_rows_(block_tiles * tiles_.heights().front()),
        padded_keys_(padded(op_.keys)),
        padded_width_(padded(op_.shape.back())) {}

  void generate() {
    const auto head_shape = std::span(op_.shape).first(row_axis_);
    const Dim blocks = ceil_div(tiles_.count(), block_tiles);
    KernelLaunch& launch = frame_.launch();
    launch.tasks = product(head_shape) * blocks;
    launch.flops = 2 * product(head_shape) * op_.shape[row_axis_] * op_.keys * (op_.depth + op_.shape.back());
    launch.cycles = ceil_div(launch.flops, 2 * lanes_) + product(head_shape) * op_.keys * op_.depth;
    allocate_scratch();
    const Variable packed_head(builder_, {Base::i64}, -1);
    frame_.for_each_task([&](const Value& task) {
      const Value head = quotient(task, size(blocks));
      const Value block = remainder(task, size(blocks));
      first_tile_ = part_start(block, size(tiles_.count()), size(blocks));
      end_tile_ = part_start(block + 1, size(tiles_.count()), size(blocks));
      first_row_ = tiles_.first_row(frame_, first_tile_);
      emitter_.with_indices(0, frame_.unflatten(head, head_shape), [&] {
        builder_.when(not_equal(packed_head.get(), head), [&] {
          pack_keys();
          pack_values();
        });
        packed_head.set(head);
        attend();
      });
    });
  }

 private:
  Value size(const Dim& dim) { return frame_.size(dim); }
  [[nodiscard]] Dim padded(const Dim& count) const { return ceil_div(count, panel_) * panel_; }
  [[nodiscard]] Type vector() const { return {Base::f32, lanes_}; }
  Value score_row(const Value& row) { return offset(scores_, (row - first_row_) * size(score_stride())); }
  /// One more register keeps the rows from falling into the same cache sets.
  [[nodiscard]] Dim score_stride() const { return padded_keys_ + panel_; }

  void allocate_scratch() {
    query_table_ = frame_.scratch(block_rows_, Base::pointer);
    score_table_ = frame_.scratch(block_rows_, Base::pointer);
    scales_ = frame_.scratch(block_rows_);
    queries_ = frame_.scratch(block_rows_ * padded(op_.depth));
    outputs_ = frame_.scratch(block_rows_ * padded_width_);
    scores_ = frame_.scratch(block_rows_ * score_stride());
    keys_ = frame_.scratch(padded_keys_ * op_.depth);
    values_ = frame_.scratch(padded_width_ * op_.keys);
    key_rows_ = frame_.scratch(lanes_ * padded(op_.depth));
    builder_.loop(block_rows_, [&](const Value& row) {
      builder_.store(offset(query_table_, row, Base::pointer), offset(queries_, row * size(padded(op_.depth))));
      builder_.store(offset(score_table_, row, Base::pointer), offset(scores_, row * size(score_stride())));
    });
  }

  /// Evaluates a row of an input, and gives `store` whole registers, whose lanes past the end hold `fill`.
  void evaluate_row(const Expr& element, const Value& row, const Dim& length, double fill,
                    const std::function<void(Value column, Value)>& store) {
    emitter_.with_indices(row_axis_, {row}, [&] {
      builder_.when(0 < size(length), [&] {
        emitter_.with_indices(0, {}, [&] {
          emitter_.hoist(element);
          emitter_.for_each_vector(row_axis_ + 1, length, lanes_, [&](const Value& column) {
            const Value value = builder_.as(emitter_.emit(element), vector());
            const Value active = emitter_.lanes() == 1 ? builder_.iota({Base::i32, lanes_}) < 1 : emitter_.mask();
            store(column, active ? select(active, value, fill) : value);
          });
        });
      });
    });
  }

  /// To [key panel][depth][panel], a square of registers at a time.
  void pack_keys() {
    const Value row_length = size(padded(op_.depth));
    const Value zero = builder_.as(0, vector());
    builder_.loop(0, size(padded_keys_), lanes_, [&](const Value& first) {
      builder_.loop(lanes_, [&](const Value& lane) {
        const auto store = [&](const Value& at, const Value& value) {
          builder_.store(offset(key_rows_, lane * row_length + at), value);
        };
        builder_.when(
            padded_keys_ == op_.keys ? Value(1) : first + lane < size(op_.keys),
            [&] { evaluate_row(op_.key, first + lane, op_.depth, 0, store); },
            [&] { builder_.loop(0, row_length, lanes_, [&](const Value& at) { store(at, zero); }); });
      });
      const Value within = remainder(first, panel_);
      const Value target = offset(keys_, (first - within) * size(op_.depth) + within);
      builder_.loop(0, size(op_.depth), lanes_, [&](const Value& at) {
        Values square;
        for (int64_t lane = 0; lane < lanes_; ++lane)
          square.push_back(builder_.load(vector(), offset(key_rows_, row_length * lane + at)));
        square = transposed(square);
        for (int64_t lane = 0; lane < lanes_; ++lane) {
          builder_.when(mod(op_.depth, lanes_) == 0 ? Value(1) : at + lane < size(op_.depth),
                        [&] { builder_.store(offset(target, (at + lane) * panel_), square[lane]); });
        }
      });
    });
  }

  /// To [value panel][key][panel].
  void pack_values() {
    builder_.loop(size(op_.keys), [&](const Value& key) {
      const auto store = [&](const Value& column, const Value& value) {
        const Value within = remainder(column, panel_);
        builder_.store(offset(values_, (column - within) * size(op_.keys) + key * panel_ + within), value);
      };
      if (padded_width_ != op_.shape.back()) store(size(padded_width_ - lanes_), builder_.as(0, vector()));
      evaluate_row(op_.value, key, op_.shape.back(), 0, store);
    });
  }

  void for_each_query(const std::function<void(Value)>& body) {
    builder_.loop(first_row_, tiles_.first_row(frame_, end_tile_), 1, body);
  }

  /// The block's rows, from `table`, times packed panels.
  void multiply(const Value& table, const Value& packed, const Dim& depth, const Dim& columns, const Value& sums,
                const Dim& stride) {
    builder_.loop(0, size(columns), panel_, [&](const Value& column) {
      const Value weights = offset(packed, column * size(depth));
      builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) {
        const Value row = tiles_.first_row(frame_, tile) - first_row_;
        microkernels_.call(builder_, tiles_, tiles_.height(frame_, tile), panel_,
                           {.row_table = offset(table, row, Base::pointer),
                            .depth = size(depth),
                            .weights = weights,
                            .sums = offset(sums, row * size(stride) + column),
                            .sums_stride = size(stride),
                            .prefetch = weights});
      });
    });
  }

  void attend() {
    for_each_query([&](const Value& row) {
      const Value target = offset(queries_, (row - first_row_) * size(padded(op_.depth)));
      evaluate_row(op_.query, row, op_.depth, 0,
                   [&](const Value& at, const Value& value) { builder_.store(offset(target, at), value); });
    });
    multiply(query_table_, keys_, op_.depth, padded_keys_, scores_, score_stride());
    for_each_query([&](const Value& row) { exponentiate(row); });
    multiply(score_table_, values_, op_.keys, padded_width_, outputs_, padded_width_);
    for_each_query([&](const Value& row) { write_output(row); });
  }

  /// Leaves the softmax's numerators in place of the scores, and the inverse of its denominator in `scales_`.
  void exponentiate(const Value& row) {
    const Value scores = score_row(row);
    const Dim key = Dim::index(row_axis_ + 1, op_.keys);
    const Expr product = Expr::load(emitter_.set_extra_operand(scores), ElementType::f32, key);
    const Variable largest(builder_, vector(), minus_infinity);
    // This maximum passes over a NaN, which reaches the sum all the same.
    evaluate_row(op_.bias.empty() ? product : product + op_.bias, row, op_.keys, minus_infinity,
                 [&](const Value& at, const Value& score) {
                   builder_.store(offset(scores, at), score);
                   largest.set(greater(score, largest.get()));
                 });
    const Value shift = builder_.as(fold_lanes(largest.get(), greater), vector());
    const Variable sums(builder_, vector(), 0);
    builder_.loop(0, size(op_.keys), lanes_, [&](const Value& at) {
      const Value weight = exp_of_nonpositive(builder_.load(vector(), offset(scores, at)) - shift);
      builder_.store(offset(scores, at), weight);
      sums.set(sums.get() + weight);
    });
    const Value sum = fold_lanes(sums.get(), std::plus());
    // With no keys the sum is 0, and the output must be too.
    Value scale = 1 / greater(1, sum);
    if (op_.zero_nan_rows) {
      builder_.when(is_nan(sum), [&] {
        builder_.loop(0, size(op_.keys), lanes_,
                      [&](const Value& at) { builder_.store(offset(scores, at), builder_.as(0, vector())); });
      });
      scale = select(is_nan(sum), 1, scale);
    }
    builder_.store(offset(scales_, row - first_row_), scale);
  }

  void write_output(const Value& row) {
    std::vector<Dim> index = indices_over(op_.shape);
    index.back() = 0;
    const Dim start = flatten_index(permuted(index, op_.order), frame_.node().result().shape());
    const Value sums = offset(outputs_, (row - first_row_) * size(padded_width_));
    const Value scale = builder_.load({Base::f32}, offset(scales_, row - first_row_));
    emitter_.with_indices(row_axis_, {row}, [&] {
      const Value target = offset(frame_.result(), emitter_.emit(start));
      emitter_.for_each_vector(row_axis_ + 1, op_.shape.back(), lanes_, [&](const Value& at) {
        const Value output = builder_.load({Base::f32, emitter_.lanes()}, offset(sums, at)) * scale;
        builder_.store(offset(target, at), output, emitter_.mask());
      });
    });
  }

  Frame& frame_;
  Builder& builder_;
  Microkernels& microkernels_;
  FormulaEmitter emitter_;
  const ir::FusedAttention& op_;
  int64_t row_axis_;
  int64_t lanes_;
  int64_t panel_;
  RowTiles tiles_;
  int64_t block_rows_;
  Dim padded_keys_;
  Dim padded_width_;

  // Scratch space.
  Value query_table_;
  Value score_table_;
  Value scales_;
  Value queries_;
  Value outputs_;
  Value scores_;
  Value keys_;
  Value values_;
  Value key_rows_;
  // Of the current task.
  Value first_tile_;
  Value end_tile_;
  Value first_row_;
};

}  // namespace

void generate_attention(Frame& frame, const CpuTarget& target, Microkernels& microkernels) {
  if (frame.node().result().type().element_count() != 0) AttentionGenerator(frame, target, microkernels).generate();
}

}  // namespace onnxc::backends::cpu
