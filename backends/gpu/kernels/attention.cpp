#include <algorithm>
#include <limits>

#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/warp_tile.h"
#include "backends/kernel/maths.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
/// Up to this many queries, each has blocks to itself.
constexpr int64_t most_single_queries = 4;
/// The threads that read one key or value together, and the keys whose loads they have in flight.
constexpr int64_t key_team = 16;
constexpr int64_t keys_at_once = 4;
/// A tile has two warps along its queries, and one for each 16 keys.
constexpr int64_t tile_queries = 32;
constexpr int64_t warp_side = 16;
/// Longer keys or values would not fit in the registers.
constexpr int64_t longest_tiled_vector = 128;

/// A softmax over scores that come a few at a time. Its weights are relative to the largest score so far.
class OnlineSoftmax {
 public:
  explicit OnlineSoftmax(kernel::Builder& builder)
      : largest_(builder, {Base::f32}, minus_infinity), total_(builder, {Base::f32}, 0) {}

  [[nodiscard]] Value largest() const { return largest_.get(); }
  [[nodiscard]] Value total() const { return total_.get(); }

  /// Prepares for scores up to `bound`. Returns the factor for what has been summed with the earlier weights.
  Value raise_to(const Value& bound) {
    const Value before = largest_.get();
    const Value after = kernel::greater(bound, before);
    shift_ = select(equal(after, minus_infinity), 0, after);
    const Value factor = exp_of_nonpositive(before - shift_);
    largest_.set(after);
    total_.set(total_.get() * factor);
    return factor;
  }

  /// A maximum may pass over a NaN, which reaches the total all the same.
  Value weigh(const Value& scores) {
    const Value weights = exp_of_nonpositive(scores - shift_);
    const Value sum = fold_lanes(weights, std::plus());
    total_.set(total_.get() + sum);
    return weights;
  }

 private:
  Variable largest_;
  Variable total_;
  Value shift_;
};

/// The largest lane that is not NaN.
Value largest_of(const Values& vectors) {
  Value largest = minus_infinity;
  for (const Value& vector : vectors) {
    for (int64_t lane = 0; lane < vector.lanes(); ++lane) largest = kernel::greater(extract(vector, lane, 1), largest);
  }
  return largest;
}

/// The matrices in shared memory for a tile of queries and keys. Values take the place of the keys.
struct Tiles {
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t width = 0;
  SharedMatrix query;
  SharedMatrix key;
  SharedMatrix value;
  SharedMatrix scores;
  /// If it is of f32, it is `scores`.
  SharedMatrix weights;

  Tiles(ElementType type, int64_t key_count, int64_t key_depth, int64_t value_width)
      : keys(key_count),
        depth(round_up(key_depth, WarpTile::depth_step(type))),
        width(round_up(value_width, keys)),
        query(SharedMatrix::padded(type, depth)),
        key(query),
        value(SharedMatrix::padded(type, width)),
        scores(SharedMatrix::padded(ElementType::f32, keys)),
        weights(SharedMatrix::padded(type, keys)) {}

  [[nodiscard]] int64_t threads() const { return tile_queries / warp_side * keys / warp_side * warp_size; }
  [[nodiscard]] int64_t weight_bytes() const {
    return weights.element == ElementType::f32 ? 0 : weights.bytes(tile_queries);
  }
  /// With a number for each query, and one that each thread exchanges.
  [[nodiscard]] int64_t bytes() const {
    return query.bytes(tile_queries) + std::max(key.bytes(keys), value.bytes(keys)) + scores.bytes(tile_queries) +
           weight_bytes() + 4 * (tile_queries + threads());
  }

  void allocate(ThreadBlock& block) {
    query.start = block.allocate_shared(query.bytes(tile_queries));
    key.start = value.start = block.allocate_shared(std::max(key.bytes(keys), value.bytes(keys)));
    scores.start = block.allocate_shared(scores.bytes(tile_queries));
    weights.start = weight_bytes() == 0 ? scores.start : block.allocate_shared(weight_bytes());
  }
};

class AttentionGenerator {
 public:
  explicit AttentionGenerator(ThreadBlock& block)
      : block_(block),
        builder_(block.builder()),
        emitter_(block.emitter()),
        op_(*block.node().as<ir::FusedAttention>()),
        row_axis_(std::ssize(op_.shape) - 2),
        queries_(op_.shape[row_axis_]),
        width_(op_.shape.back()),
        query_{block.bounded(op_.query), queries_, op_.depth},
        key_{block.bounded(op_.key), op_.keys, op_.depth},
        value_{block.bounded(op_.value), op_.keys, width_},
        bias_{op_.bias.empty() ? Expr::constant(ElementType::f32, 0) : block.bounded(op_.bias), queries_, op_.keys,
              minus_infinity},
        mask_{op_.mask.empty() ? Expr() : block.bounded(cast(op_.mask, ElementType::f32)), queries_, op_.keys} {}

  void generate() {
    block_.frame().launch().flops = 2 * product(head_shape()) * queries_ * op_.keys * (op_.depth + width_);
    if (std::optional<Tiles> tiles = choose_tiles()) return generate_tiled(*tiles);
    generate_single_queries();
  }

 private:
  /// One of the matrices of a head, and what stands beyond its edges.
  struct Input {
    Expr element;
    Dim rows;
    Dim columns;
    double fill = 0;
  };

  [[nodiscard]] std::span<const Dim> head_shape() const { return std::span(op_.shape).first(row_axis_); }

  [[nodiscard]] std::optional<Tiles> choose_tiles() const {
    const auto suits = [](const Dim& size) {
      return size.is_constant() && size != 0 && size.value() <= longest_tiled_vector;
    };
    if (queries_.range().max <= most_single_queries || !suits(op_.depth) || !suits(width_)) return std::nullopt;
    for (const int64_t keys : {64, 32}) {
      const Tiles tiles(block_.requested_precision(), keys, op_.depth.value(), width_.value());
      if (tiles.bytes() <= block_.shared_budget()) return tiles;
    }
    return std::nullopt;
  }

  /// Sets a grid of heads and `inner`, and runs `body` with the block's head bound and its indices in `inner`.
  void with_head(const Shape& inner, int64_t threads, const std::function<void(const Values&)>& body) {
    Shape grid(head_shape().begin(), head_shape().end());
    grid.insert(grid.end(), inner.begin(), inner.end());
    block_.set_grid(product(grid), threads);
    const Values index = block_.frame().unflatten(block_.block_index(), grid);
    const auto middle = index.begin() + row_axis_;
    emitter_.with_indices(0, {index.begin(), middle}, [&] { body({middle, index.end()}); });
  }

  Value read(const Input& input, const Value& row, const Value& column, int64_t lanes = vector_lanes) {
    Value result;
    emitter_.with_indices(row_axis_, {row}, [&] {
      result = block_.evaluate(input.element, row_axis_ + 1, column, lanes, input.columns,
                               row < block_.size(input.rows), input.fill);
    });
    return result;
  }

  Value score(Value products, const Value& query, const Value& first_key) {
    const int64_t lanes = products.lanes();
    if (!op_.mask.empty()) products = select(0 < read(mask_, query, first_key, lanes), products, 0);
    return products + read(bias_, query, first_key, lanes);
  }

  /// Divides the weighted sums of values by the total of the weights.
  void write(const Value& query, const Value& column, const Value& sums, const Value& total, const Value& active) {
    std::vector<Dim> index = indices_over(op_.shape);
    index.back() = 0;
    const Dim start = flatten_index(permuted(index, op_.order), block_.node().result().shape());
    const Value is_defined = op_.zero_nan_rows ? 0 < total : 0 < block_.size(op_.keys);
    const Value output = builder_.as(select(is_defined, sums * (1 / total), 0), sums.type());
    emitter_.with_indices(row_axis_, {query}, [&] {
      block_.with_lanes(row_axis_ + 1, column, sums.lanes(), width_, active & (query < block_.size(queries_)), [&] {
        const Value position = emitter_.emit(start) + column;
        builder_.store(offset(block_.frame().result(), position), output, emitter_.mask());
      });
    });
  }

  void for_each_key_step(int64_t keys, const std::function<void(Value)>& body) {
    builder_.loop(0, block_.size(op_.keys), keys, body);
  }

  /// A block takes one query and up to 64 columns. Each team has a softmax of its own over its share of the keys, which
  /// it reads where they lie. The teams meet only at the end.
  void generate_single_queries() {
    const int64_t columns = key_team * vector_lanes;
    const auto most_keys = static_cast<double>(op_.keys.range().max);
    const Team across{power_of_two_for(most_keys / keys_at_once, 2, most_threads / key_team), key_team};
    with_head({queries_, ceil_div(width_, columns)}, across.size * key_team, [&](const Values& index) {
      const Value lane = block_.member({key_team}) * vector_lanes;
      const Value column = index[1] * columns + lane;
      OnlineSoftmax softmax(builder_);
      const Variable sums(builder_, {Base::f32, vector_lanes}, 0);
      for_each_key_step(across.size * keys_at_once, [&](const Value& first) {
        Values keys;
        Values values;
        for (int64_t k = 0; k < keys_at_once; ++k) {
          keys.push_back(block_.member(across) + k * across.size + first);
          values.push_back(read(value_, keys.back(), column));
        }
        const Values scores = score_keys(index[0], keys, lane);
        Value sum = softmax.raise_to(largest_of(scores));
        sum = sum * sums.get();
        for (int64_t k = 0; k < keys_at_once; ++k) sum = mul_add(softmax.weigh(scores[k]), values[k], sum);
        sums.set(sum);
      });
      const Value factor = softmax.raise_to(block_.combine({softmax.largest()}, across, kernel::greater).front());
      const Value own = sums.get() * factor;
      Values parts;
      for (int64_t k = 0; k < vector_lanes; ++k) parts.push_back(extract(own, k, 1));
      parts.push_back(softmax.total());
      parts = block_.combine(parts, across, std::plus());
      const Value all = joined({parts.begin(), parts.end() - 1});
      write(index[0], column, all, parts.back(), block_.thread() < key_team);
    });
  }

  Values score_keys(const Value& query, const Values& keys, const Value& lane) {
    std::vector<Variable> dots;
    for (size_t k = 0; k < keys.size(); ++k) dots.emplace_back(builder_, kernel::Type{Base::f32}, 0);
    builder_.loop(0, block_.size(op_.depth), key_team * vector_lanes, [&](const Value& first) {
      const Value column = first + lane;
      const Value part = read(query_, query, column);
      for (size_t k = 0; k < keys.size(); ++k) {
        const Value dot = fold_lanes(part * read(key_, keys[k], column), std::plus());
        dots[k].set(dots[k].get() + dot);
      }
    });
    Values scores;
    for (const Variable& dot : dots) scores.push_back(dot.get());
    scores = block_.combine(scores, {key_team}, std::plus());
    for (size_t k = 0; k < keys.size(); ++k) scores[k] = score(scores[k], query, keys[k]);
    return scores;
  }

  FetchedTile fetch(const Input& input, const Value& first_row, int64_t rows, int64_t columns) {
    return {block_, rows, columns, vector_lanes,
            [&](const Value& row, const Value& column) { return read(input, first_row + row, column); }};
  }

  /// A block takes a tile of queries through all the keys, so only one tile of scores ever exists.
  void generate_tiled(Tiles& tiles) {
    with_head({ceil_div(queries_, tile_queries)}, tiles.threads(), [&](const Values& index) {
      tiles.allocate(block_);
      const Value per_query = block_.allocate_shared(4 * tile_queries);
      const ElementType type = tiles.query.element;
      const Value first_query = index[0] * tile_queries;
      const int64_t warps_across = tiles.keys / warp_side;
      const Value warp_row = quotient(block_.thread(), warp_size * warps_across) * warp_side;
      const Value warp_column = block_.member({warps_across, warp_size});
      const Value first_column = warp_column * (tiles.width / warps_across);
      const auto of_row = [&](const WarpTile::Run& run) {
        return builder_.load({Base::f32}, offset(per_query, warp_row + run.row));
      };

      fetch(query_, first_query, tile_queries, tiles.depth).store(tiles.query);
      OnlineSoftmax softmax(builder_);
      WarpTile sums(block_, warp_side, tiles.width / warps_across, type);
      for_each_key_step(tiles.keys, [&](const Value& first_key) {
        const FetchedTile keys = fetch(key_, first_key, tiles.keys, tiles.depth);
        const FetchedTile values = fetch(value_, first_key, tiles.keys, tiles.width);
        keys.store(tiles.key);
        block_.sync();
        score_tile(tiles, warp_row, warp_column * warp_side);
        block_.sync();
        values.store(tiles.value);
        publish(tiles, per_query, weigh_tile(tiles, softmax, first_query, first_key));
        for (const WarpTile::Run& run : sums.runs()) {
          const Value factor = of_row(run);
          run.sums.set(run.sums.get() * factor);
        }
        const SharedMatrix weights = tiles.weights.from(warp_row, 0);
        sums.add_product(weights, tiles.value.from(0, first_column), tiles.keys);
        block_.sync();
      });
      publish(tiles, per_query, block_.combine({softmax.total()}, row_team(tiles), std::plus()).front());
      for (const WarpTile::Run& run : sums.runs()) {
        const Values at{first_query + warp_row + run.row, first_column + run.column, run.sums.get(), of_row(run)};
        write(at[0], at[1], at[2], at[3], 1);
      }
    });
  }

  static Team row_team(const Tiles& tiles) { return {tiles.threads() / tile_queries}; }

  /// Shows all threads a number that the team of each query has.
  void publish(const Tiles& tiles, const Value& per_query, const Value& number) {
    const Team team = row_team(tiles);
    builder_.when(equal(block_.member(team), 0),
                  [&] { builder_.store(offset(per_query, quotient(block_.thread(), team.size)), number); });
    block_.sync();
  }

  void score_tile(const Tiles& tiles, const Value& query, const Value& key) {
    WarpTile scores(block_, warp_side, warp_side, tiles.query.element, true);
    const SharedMatrix queries = tiles.query.from(query, 0);
    scores.add_product(queries, tiles.key.from(key, 0), tiles.depth);
    scores.store(tiles.scores.from(query, key));
  }

  /// Turns the scores into weights. Returns the factor for the earlier sums of this thread's query.
  Value weigh_tile(const Tiles& tiles, OnlineSoftmax& softmax, const Value& first_query, const Value& first_key) {
    const Team team = row_team(tiles);
    const Value row = quotient(block_.thread(), team.size);
    const Value query = first_query + row;
    Values columns;
    Values scores;
    for (int64_t first = 0; first < tiles.keys; first += team.size * vector_lanes) {
      columns.push_back(block_.member(team) * vector_lanes + first);
      const Value product = builder_.load({Base::f32, vector_lanes}, tiles.scores.at(row, columns.back()));
      scores.push_back(score(product, query, first_key + columns.back()));
    }
    const Value factor = softmax.raise_to(block_.combine({largest_of(scores)}, team, kernel::greater).front());
    for (size_t k = 0; k < scores.size(); ++k) tiles.weights.store(block_, row, columns[k], softmax.weigh(scores[k]));
    return factor;
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  kernel::FormulaEmitter& emitter_;
  const ir::FusedAttention& op_;
  int64_t row_axis_;
  Dim queries_;
  Dim width_;
  Input query_;
  Input key_;
  Input value_;
  Input bias_;
  Input mask_;
};

}  // namespace

void generate_attention(ThreadBlock& block) { AttentionGenerator(block).generate(); }

}  // namespace onnxc::backends::gpu
