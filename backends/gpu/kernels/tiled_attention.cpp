// Attention in float32. A block takes a tile of queries through all the keys, so only one tile of scores ever exists.
// That one passes through shared memory, because the threads that sum a score are not those that multiply by it. As in
// the flash kernel, the values of a tile arrive while its scores are computed, and the next keys after that.

#include <algorithm>

#include "backends/gpu/kernels/attention_parts.h"
#include "backends/gpu/kernels/tile_copy.h"
#include "backends/gpu/kernels/warp_tile.h"

namespace onnxc::backends::gpu {
namespace {

/// A tile has two warps along its queries, and one for each 16 keys.
constexpr int64_t tile_queries = 32;
constexpr int64_t warp_side = 16;
/// Longer keys or values would not fit in the registers.
constexpr int64_t longest_vector = 128;
constexpr int64_t query_tile_index = TileCopy::step_index - 1;

/// The matrices in shared memory.
struct Tiles {
  int64_t keys;
  int64_t depth;
  int64_t width;
  SharedMatrix query = SharedMatrix::padded(ElementType::f32, depth);
  SharedMatrix key = query;
  SharedMatrix value = SharedMatrix::padded(ElementType::f32, width);
  SharedMatrix scores = SharedMatrix::padded(ElementType::f32, keys);
  /// Values take the place of the keys, as they can if they wait in registers.
  bool overlap;

  Tiles(const ir::FusedAttention& op, const KernelOptions& options, int64_t key_count)
      : keys(key_count),
        depth(round_up(op.depth.value(), vector_lanes)),
        width(round_up(op.shape.back().value(), keys)),
        overlap(!options.copies_asynchronously()) {}

  [[nodiscard]] int64_t threads() const { return tile_queries / warp_side * keys / warp_side * warp_size; }
  [[nodiscard]] int64_t key_bytes() const {
    return overlap ? std::max(key.bytes(keys), value.bytes(keys)) : key.bytes(keys) + value.bytes(keys);
  }
  /// With a number for each query, and one that each thread exchanges.
  [[nodiscard]] int64_t bytes() const {
    return query.bytes(tile_queries) + key_bytes() + scores.bytes(tile_queries) + 4 * (tile_queries + threads());
  }

  void allocate(ThreadBlock& block) {
    query.start = block.allocate_shared(query.bytes(tile_queries));
    key.start = block.allocate_shared(key_bytes());
    value.start = overlap ? key.start : key.at(keys, 0);
    scores.start = block.allocate_shared(scores.bytes(tile_queries));
  }
};

std::optional<Tiles> choose_tiles(const ir::FusedAttention& op, const KernelOptions& options) {
  const auto suits = [](const Dim& size) { return size.is_constant() && size != 0 && size.value() <= longest_vector; };
  if (!suits(op.depth) || !suits(op.shape.back()) || std::ssize(op.shape) > query_tile_index) return std::nullopt;
  for (const int64_t keys : {64, 32}) {
    if (const Tiles tiles(op, options, keys); tiles.bytes() <= options.shared_budget()) return tiles;
  }
  return std::nullopt;
}

class TiledAttention {
 public:
  explicit TiledAttention(ThreadBlock& block)
      : block_(block),
        builder_(block.builder()),
        parts_(block),
        tiles_(choose_tiles(parts_.op, block.options()).value()),
        row_team_{tiles_.threads() / tile_queries} {}

  void generate() {
    parts_.with_head({ceil_div(parts_.queries, tile_queries)}, tiles_.threads(), [&](const Values& index) {
      block_.emitter().with_indices(query_tile_index, index, [&] { attend(index[0] * tile_queries); });
    });
  }

 private:
  /// Of tiles of `rows` of `input`, which `index` counts.
  TileCopy copy_of(const AttentionParts::Input& input, const SharedMatrix& target, int64_t index, int64_t rows,
                   int64_t columns) {
    return {block_, target, rows, columns / vector_lanes, [&](const Dim& row, const Dim& chunk, const Dim& lane) {
              const Dim first = Dim::index(index, ceil_div(input.rows, rows)) * rows;
              return parts_.element_of(input, first + row, chunk, vector_lanes, lane);
            }};
  }

  void attend(const Value& first_query) {
    tiles_.allocate(block_);
    per_query_ = block_.allocate_shared(4 * tile_queries);
    const int64_t warps_across = tiles_.keys / warp_side;
    const Value warp_row = quotient(block_.thread(), warp_size * warps_across) * warp_side;
    const Value warp_column = block_.member({warps_across, warp_size});
    const Value first_column = warp_column * (tiles_.width / warps_across);
    const auto of_row = [&](const WarpTile::Run& run) {
      return builder_.load({Base::f32}, offset(per_query_, warp_row + run.row));
    };
    const auto publish = [&](TileCopy& copy) {
      copy.finish();
      block_.wait_for_copies(0);
    };
    const auto start = [&](TileCopy& copy, const Value& tile, const Value& active, const SharedMatrix& target) {
      copy.start(tile, active, target.start);
      block_.commit_copies();
    };
    TileCopy queries = copy_of(parts_.query, tiles_.query, query_tile_index, tile_queries, tiles_.depth);
    TileCopy keys = copy_of(parts_.key, tiles_.key, TileCopy::step_index, tiles_.keys, tiles_.depth);
    TileCopy values = copy_of(parts_.value, tiles_.value, TileCopy::step_index, tiles_.keys, tiles_.width);
    const Value count = block_.size(ceil_div(parts_.op.keys, tiles_.keys));
    start(queries, 0, 1, tiles_.query);
    start(keys, 0, 0 < count, tiles_.key);
    queries.finish();
    publish(keys);

    OnlineSoftmax softmax(block_, false);
    WarpTile sums(block_, warp_side, tiles_.width / warps_across, ElementType::f32);
    builder_.loop(count, [&](const Value& tile) {
      block_.sync();
      start(values, tile, 1, tiles_.value);
      score_tile(warp_row, warp_column * warp_side);
      block_.sync();
      publish(values);
      const Value next = tile + 1;
      start(keys, next, next < count, tiles_.key);
      share(weigh_tile(softmax, first_query, tile * tiles_.keys));
      for (const WarpTile::Run& run : sums.runs()) {
        const Value factor = of_row(run);
        run.sums.set(run.sums.get() * factor);
      }
      const SharedMatrix weights = tiles_.scores.from(warp_row);
      sums.add_product(weights, tiles_.value.from(0, first_column), tiles_.keys);
      if (tiles_.overlap) block_.sync();
      publish(keys);
    });
    block_.sync();
    share(block_.combine({softmax.total()}, row_team_, std::plus()).front());
    for (const WarpTile::Run& run : sums.runs()) {
      const Values at{first_query + warp_row + run.row, first_column + run.column, run.sums.get(), of_row(run)};
      parts_.write(at[0], at[1], at[2], at[3], 1);
    }
  }

  /// Shows all threads a number that the team of each query has.
  void share(const Value& number) {
    builder_.when(equal(block_.member(row_team_), 0),
                  [&] { builder_.store(offset(per_query_, quotient(block_.thread(), row_team_.size)), number); });
    block_.sync();
  }

  void score_tile(const Value& query, const Value& key) {
    WarpTile scores(block_, warp_side, warp_side, ElementType::f32, true);
    const SharedMatrix queries = tiles_.query.from(query);
    scores.add_product(queries, tiles_.key.from(key), tiles_.depth);
    scores.store(tiles_.scores.from(query, key));
  }

  /// Turns the scores into weights. Returns the factor for the earlier sums of this thread's query.
  Value weigh_tile(OnlineSoftmax& softmax, const Value& first_query, const Value& first_key) {
    const Value row = quotient(block_.thread(), row_team_.size);
    const Value query = first_query + row;
    Values places;
    Values scores;
    for (int64_t first = 0; first < tiles_.keys; first += row_team_.size * vector_lanes) {
      const Value column = block_.member(row_team_) * vector_lanes + first;
      places.push_back(tiles_.scores.at(row, column));
      const Value products = builder_.load({Base::f32, vector_lanes}, places.back());
      scores.push_back(parts_.score(products, query, first_key + column));
    }
    const Value factor = softmax.raise_to(block_.combine({largest_of(scores)}, row_team_, larger).front());
    for (size_t k = 0; k < scores.size(); ++k) builder_.store(places[k], softmax.weigh(scores[k]));
    return factor;
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  AttentionParts parts_;
  Tiles tiles_;
  /// The threads that weigh the scores of one query.
  Team row_team_;
  Value per_query_;
};

}  // namespace

bool suits_tiled_attention(const ir::FusedAttention& op, const KernelOptions& options) {
  return choose_tiles(op, options).has_value();
}

void generate_tiled_attention(ThreadBlock& block) { TiledAttention(block).generate(); }

}  // namespace onnxc::backends::gpu
