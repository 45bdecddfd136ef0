#include "backends/cpu/kernels/attention_parts.h"
#include "backends/kernel/maths.h"
#include "passes/analysis/loop_nest.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// Tiles of queries that share one pass over the keys, and the keys whose scores exist at a time. Those stay in the
/// second-level cache. Steps of 256 keys are 4% slower.
constexpr int64_t block_tiles = 4;
constexpr int64_t keys_per_step = 1024;
/// With fewer keys, looking for hidden ones costs more than it can save.
constexpr int64_t fewest_keys_to_skip = 96;
/// A score this far below the greatest has the weight 0.
constexpr double vanishing_gap = 100;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Looking for hidden keys evaluates the bias twice more, which must be little beside the products.
bool has_cheap_bias(const ir::FusedAttention& op) {
  constexpr double most_cost = 16;
  if (op.bias.empty()) return false;
  const Shape shape = inputs_of(op).at(3).shape;
  return passes::formula_cost(op.bias, shape) <= most_cost * passes::high_estimate(product(shape));
}

/// A task is one block of queries of one head. Keys and values are evaluated and packed once for all the tasks that
/// share them and that a thread takes in a row. The softmax is a running one, over a step of keys at a time.
class TiledAttention {
 public:
  TiledAttention(AttentionParts& parts, const CpuTarget& target, Microkernels& microkernels)
      : parts_(parts),
        frame_(parts.frame),
        builder_(parts.builder),
        microkernels_(microkernels),
        microkernel_(target.microkernel_for(ElementType::f32)),
        op_(parts.op),
        lanes_(target.lanes),
        panel_(2 * target.lanes),
        tiles_(parts.queries, target.tile_rows(microkernel_, panel_)),
        block_rows_(block_tiles * tiles_.heights().front()),
        padded_keys_(padded(op_.keys)),
        padded_width_(padded(parts.width)),
        // One more panel keeps the rows from falling into the same cache sets.
        score_stride_(std::min(padded_keys_.range().max, keys_per_step) + panel_),
        skips_(has_cheap_bias(op_) && op_.keys.range().max >= fewest_keys_to_skip),
        key_bound_(builder_, parts.vector(), 0),
        poison_(builder_, parts.vector(), 0) {}

  void generate(const Dim& used) {
    const Dim blocks = ceil_div(tiles_.count(), block_tiles);
    frame_.launch().tasks = frame_.launch().tasks + used * parts_.heads * blocks;
    allocate_scratch(used);
    const Variable packed_unit(builder_, {Base::i64}, -1);
    frame_.for_each_task([&](const Value& task) {
      const Value head = quotient(task, size(blocks));
      const Value block = remainder(task, size(blocks));
      first_tile_ = part_start(block, size(tiles_.count()), size(blocks));
      end_tile_ = part_start(block + 1, size(tiles_.count()), size(blocks));
      first_row_ = tiles_.first_row(frame_, first_tile_);
      end_row_ = tiles_.first_row(frame_, end_tile_);
      parts_.emitter.with_indices(0, parts_.head_indices(head), [&] {
        const Value unit = quotient(head, parts_.group);
        builder_.when(not_equal(packed_unit.get(), unit), [&] {
          key_bound_.set(0);
          poison_.set(0);
          pack_keys();
          pack_values();
        });
        packed_unit.set(unit);
        attend();
      });
    });
  }

 private:
  struct Keys {
    Value first;
    Value end;
  };

  Value size(const Dim& dim) { return frame_.size(dim); }
  [[nodiscard]] Dim padded(const Dim& count) const { return ceil_div(count, panel_) * panel_; }
  [[nodiscard]] Type vector() const { return parts_.vector(); }
  Value row_of(const Value& rows, const Value& row, const Dim& stride) {
    return offset(rows, (row - first_row_) * size(stride));
  }
  void for_each_query(const std::function<void(Value)>& body) { builder_.loop(first_row_, end_row_, 1, body); }

  void allocate_scratch(const Dim& used) {
    query_table_ = frame_.scratch(block_rows_, Base::pointer);
    score_table_ = frame_.scratch(block_rows_, Base::pointer);
    shifts_ = frame_.scratch(block_rows_);
    totals_ = frame_.scratch(block_rows_ * lanes_);
    queries_ = frame_.scratch(block_rows_ * padded(op_.depth));
    outputs_ = frame_.scratch(block_rows_ * padded_width_);
    scores_ = frame_.scratch(block_rows_ * score_stride_);
    key_rows_ = frame_.scratch(lanes_ * padded(op_.depth));
    keys_ = frame_.scratch(used * padded_keys_ * op_.depth);
    values_ = frame_.scratch(used * padded_width_ * op_.keys);
    builder_.loop(block_rows_, [&](const Value& row) {
      builder_.store(offset(query_table_, row, Base::pointer), offset(queries_, row * size(padded(op_.depth))));
      builder_.store(offset(score_table_, row, Base::pointer), offset(scores_, row * score_stride_));
    });
  }

  /// Evaluates a key or a value, and notes what visible_keys() needs to know about it.
  void evaluate(const Expr& element, const Value& key, const Dim& length, bool is_key,
                const std::function<void(Value column, Value)>& store) {
    // Totals of their own keep the rows from waiting for each other.
    const Variable bound(builder_, vector(), 0);
    const Variable poison(builder_, vector(), 0);
    parts_.evaluate_row(element, key, 0, size(length), length, 0, [&](const Value& at, const Value& value) {
      store(at, value);
      if (skips_) poison.set(mul_add(value, 0, poison.get()));
      if (skips_ && is_key) bound.set(greater(unary(Op::abs, value), bound.get()));
    });
    if (skips_) poison_.set(poison_.get() + poison.get());
    if (skips_ && is_key) key_bound_.set(greater(bound.get(), key_bound_.get()));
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
            [&] { evaluate(op_.key, first + lane, op_.depth, true, store); },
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
      if (padded_width_ != parts_.width) store(size(padded_width_ - lanes_), builder_.as(0, vector()));
      evaluate(op_.value, key, parts_.width, false, store);
    });
  }

  Value bias_at(const Value& row, const Value& key) {
    Value bias;
    parts_.emitter.with_indices(parts_.row_axis, {row, key}, [&] { bias = parts_.emitter.emit(op_.bias); });
    return bias;
  }

  /// No product of the block is larger in size. It is NaN if a query, a key or a value is not finite.
  Value product_bound() {
    const Variable largest(builder_, vector(), 0);
    const Variable poison(builder_, vector(), poison_.get());
    for_each_query([&](const Value& row) {
      const Variable norm(builder_, vector(), 0);
      builder_.loop(0, size(op_.depth), lanes_, [&](const Value& at) {
        const Value query = builder_.load(vector(), offset(row_of(queries_, row, padded(op_.depth)), at));
        norm.set(norm.get() + unary(Op::abs, query));
      });
      largest.set(greater(norm.get(), largest.get()));
      poison.set(mul_add(norm.get(), 0, poison.get()));
    });
    const Value norm = fold_lanes(largest.get() + poison.get(), std::plus());
    return norm * fold_lanes(key_bound_.get(), greater);
  }

  /// Whole panels of keys, outside which every weight of the block is exactly 0, whatever the products are.
  Keys visible_keys() {
    const Value keys = size(op_.keys);
    if (!skips_) return {0, keys};
    const Variable first(builder_, {Base::i64}, 0);
    const Variable end(builder_, {Base::i64}, keys);
    builder_.when(fewest_keys_to_skip <= keys, [&] {
      // Causal masks, windows and padding all hide one of these corners.
      const Value last_key = bias_at(first_row_, keys - 1);
      builder_.when(lesser(last_key, bias_at(end_row_ - 1, 0)) < -vanishing_gap, [&] {
        first.set(keys);
        end.set(0);
        const Value gap = mul_add(product_bound(), 4, vanishing_gap);
        const bool rows_differ = (op_.bias.index_mask() & index_bit(parts_.row_axis)) != 0;
        builder_.loop(first_row_, rows_differ ? end_row_ : first_row_ + 1, 1,
                      [&](const Value& row) { widen_to_visible(row, gap, first, end); });
      });
    });
    const Value rounded_end = end.get() + (panel_ - 1);
    return {first.get() - remainder(first.get(), panel_), lesser(rounded_end - remainder(rounded_end, panel_), keys)};
  }

  /// A key is hidden only if its bias is far below another, so a wholly masked row hides none.
  void widen_to_visible(const Value& row, const Value& gap, const Variable& first, const Variable& end) {
    const Value keys = size(op_.keys);
    const Variable largest(builder_, vector(), -infinity);
    parts_.evaluate_row(op_.bias, row, 0, keys, op_.keys, -infinity,
                        [&](const Value& /*at*/, const Value& bias) { largest.set(greater(bias, largest.get())); });
    const Value top = fold_lanes(largest.get(), greater);
    // The last term is more than the rounding of a score.
    const Value threshold = top - gap - unary(Op::abs, top) * 1e-3;
    parts_.evaluate_row(op_.bias, row, 0, keys, op_.keys, -infinity, [&](const Value& at, const Value& bias) {
      const Value visible = any(inverted(bias < threshold));
      first.set(select(visible, lesser(at, first.get()), first.get()));
      end.set(select(visible, greater(at + lanes_, end.get()), end.get()));
    });
  }

  /// The block's rows times one packed panel.
  void multiply(TileProduct product) {
    const Value table = product.row_table;
    const Value sums = product.sums;
    product.prefetch = product.weights;
    builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) {
      const Value row = tiles_.first_row(frame_, tile) - first_row_;
      product.row_table = offset(table, row, Base::pointer);
      product.sums = offset(sums, row * product.sums_stride);
      microkernels_.call(builder_, microkernel_, tiles_, tiles_.height(frame_, tile), panel_, product);
    });
  }

  void attend() {
    for_each_query([&](const Value& row) { parts_.store_query(row, row_of(queries_, row, padded(op_.depth))); });
    const Keys visible = visible_keys();
    // Without keys, one empty step clears the sums.
    builder_.loop(visible.first, greater(visible.end, 1), keys_per_step, [&](const Value& first) {
      const Value count = lesser(visible.end - first, keys_per_step);
      const Value earlier = first - visible.first;
      builder_.loop(0, count, panel_, [&](const Value& column) {
        multiply({.row_table = query_table_,
                  .depth = size(op_.depth),
                  .weights = offset(keys_, (first + column) * size(op_.depth)),
                  .sums = offset(scores_, column),
                  .sums_stride = score_stride_});
      });
      for_each_query([&](const Value& row) { update_softmax(row, first, count, 0 < earlier); });
      builder_.loop(0, size(padded_width_), panel_, [&](const Value& column) {
        multiply({.row_table = score_table_,
                  .depth = count,
                  .weights = offset(values_, column * size(op_.keys) + first * panel_),
                  .sums = offset(outputs_, column),
                  .sums_stride = size(padded_width_),
                  .accumulate = earlier});
      });
    });
    for_each_query([&](const Value& row) {
      const Value total = fold_lanes(builder_.load(vector(), row_of(totals_, row, lanes_)), std::plus());
      parts_.write_output(row, row_of(outputs_, row, padded_width_), total);
    });
  }

  /// Turns a step's scores into weights, and scales what earlier steps have summed to the new shift.
  void update_softmax(const Value& row, const Value& first, const Value& count, const Value& has_earlier) {
    const Value shift = row_of(shifts_, row, 1);
    const Value totals = row_of(totals_, row, lanes_);
    const Value old_shift = select(has_earlier, builder_.load({Base::f32}, shift), AttentionParts::lowest_shift);
    const auto weights = parts_.exponentiate(row, row_of(scores_, row, score_stride_), first, count, old_shift);
    builder_.store(shift, weights.shift);
    builder_.when(
        has_earlier,
        [&] {
          const Value factor = exp_of_nonpositive(old_shift - weights.shift);
          builder_.store(totals, mul_add(builder_.load(vector(), totals), factor, weights.sums));
          builder_.loop(0, size(padded_width_), lanes_, [&](const Value& at) {
            const Value place = offset(row_of(outputs_, row, padded_width_), at);
            builder_.store(place, builder_.load(vector(), place) * factor);
          });
        },
        [&] { builder_.store(totals, weights.sums); });
  }

  AttentionParts& parts_;
  Frame& frame_;
  Builder& builder_;
  Microkernels& microkernels_;
  const Microkernel& microkernel_;
  const ir::FusedAttention& op_;
  int64_t lanes_;
  int64_t panel_;
  RowTiles tiles_;
  int64_t block_rows_;
  Dim padded_keys_;
  Dim padded_width_;
  int64_t score_stride_;
  bool skips_;
  /// Of the packed keys: their largest size. Of those and the values: zeros, or a NaN if one is not finite.
  Variable key_bound_;
  Variable poison_;

  // Scratch space.
  Value query_table_;
  Value score_table_;
  Value shifts_;
  Value totals_;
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
  Value end_row_;
};

}  // namespace

void generate_tiled_attention(AttentionParts& parts, const CpuTarget& target, Microkernels& microkernels,
                              const Dim& used) {
  TiledAttention(parts, target, microkernels).generate(used);
}

}  // namespace onnxc::backends::cpu
