// FlashAttention-2 on tensor cores. A block takes 64 queries through the keys, a tile at a time, and each warp 16 of
// them. The scores never leave the registers: the sums of Q times K have the layout that the left operand of the next
// product needs. A tile of values arrives while the scores are computed, and the next tile of keys during the softmax
// and the product with the values.
//
// Of a row of sums, a thread holds columns 2t and 2t + 1 of every 8. The keys of a tile are shuffled so that these are
// runs of 8 neighbouring keys, whose biases can be read as vectors:
//
//   row 8j + 2t + e of every 32 in shared memory  <-  key 8t + 2j + e
//
// The tiles at either end that the mask hides from all 64 queries are skipped. A hidden key can still matter, to a
// query from which all keys are hidden, so the block checks afterwards, and then starts again with all tiles.

#include <algorithm>
#include <array>

#include "backends/gpu/kernels/attention_parts.h"
#include "backends/gpu/kernels/tile_copy.h"
#include "backends/gpu/kernels/warp_tile.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;

constexpr int64_t warp_queries = 16;
constexpr int64_t tile_queries = 64;
constexpr int64_t threads = tile_queries / warp_queries * warp_size;
/// The threads that share a row of sums, the neighbouring keys of each, and the keys of all.
constexpr Team quad{4};
constexpr int64_t key_run = 8;
constexpr int64_t key_group = quad.size * key_run;
/// Heads up to the first length leave registers for the queries, up to the second for a tile on its way, and up to the
/// third for the sums alone.
constexpr int64_t short_head = 64;
constexpr int64_t medium_head = 128;
constexpr int64_t longest_vector = 256;
/// A bias up to this hides a key: the lowest float16 is the mildest such mask in use. The product of a query and a key
/// is taken to make up for no more than half of it.
constexpr double hiding_bias = -60000;
/// Where a mask takes the product away, the bias need only be this low.
constexpr double hiding_masked_bias = -1000;
/// A score this far below the largest has a weight of 0 in float32.
constexpr double negligible_gap = 128;
/// Looking at both ends costs as much as one tile.
constexpr int64_t fewest_tiles_to_skip = 3;
constexpr int64_t query_tile_index = TileCopy::step_index - 1;

int64_t padded(const Dim& length) { return round_up(length.value(), 16); }

Value row_of_key(const Value& key) {
  const Value group = quotient(key, key_group) * key_group;
  const Value pair = group + remainder(quotient(key, 2), quad.size) * 8;
  const Value place = pair + remainder(quotient(key, key_run), quad.size) * 2;
  return place + remainder(key, 2);
}

int64_t shared_bytes(const ir::FusedAttention& op, int64_t keys) {
  const auto rows_of = [](const Dim& length) { return SharedMatrix::padded(ElementType::f16, padded(length)); };
  return rows_of(op.depth).bytes(tile_queries + keys) + rows_of(op.shape.back()).bytes(keys);
}

class FlashAttention {
 public:
  FlashAttention(ThreadBlock& block, ElementType type, bool short_tiles)
      : block_(block),
        builder_(block.builder()),
        parts_(block),
        op_(parts_.op),
        type_(type),
        depth_(padded(op_.depth)),
        width_(padded(parts_.width)),
        queries_(SharedMatrix::padded(type, depth_)),
        keys_(queries_),
        values_(SharedMatrix::padded(type, width_)),
        softmaxes_{{block, true}, {block, true}} {
    const KernelOptions& options = block.options();
    const bool is_direct = TileCopy::is_asynchronous(options, type, chunks(depth_), rows_of_keys(parts_.key)) &&
                           TileCopy::is_asynchronous(options, type, chunks(width_), rows_of_keys(parts_.value));
    const bool has_registers = !short_tiles && std::max(depth_, width_) <= (is_direct ? medium_head : short_head);
    if (has_registers && op_.keys.range().max > key_group &&
        shared_bytes(op_, 2 * key_group) <= options.shared_budget())
      tile_keys_ = 2 * key_group;
    overlaps_ = is_direct || std::max(depth_, width_) <= medium_head;
  }

  void generate() {
    const Dim query_tiles = ceil_div(parts_.queries, tile_queries);
    parts_.with_head({query_tiles}, threads, [&](const Values& index) {
      // Under a causal mask the last queries have the most keys, so they start first.
      const Value last = block_.size(query_tiles) - 1;
      const Value tile = block_.at_most(last - index[0], last);
      block_.emitter().with_indices(query_tile_index, {tile}, [&] { attend(tile * tile_queries); });
    });
  }

 private:
  [[nodiscard]] int64_t chunks(int64_t length) const { return length / lanes_in_chunk(type_); }
  [[nodiscard]] Dim tiles() const { return ceil_div(op_.keys, tile_keys_); }

  [[nodiscard]] TileCopy::Formula rows_of_keys(const AttentionParts::Input& input) const {
    return [this, &input](const Dim& row, const Dim& chunk, const Dim& lane) {
      const Dim first = Dim::index(TileCopy::step_index, tiles()) * tile_keys_;
      return parts_.element_of(input, first + row, chunk, lanes_in_chunk(type_), lane);
    };
  }

  void attend(const Value& first_query) {
    queries_.start = block_.allocate_shared(queries_.bytes(tile_queries));
    keys_.start = block_.allocate_shared(keys_.bytes(tile_keys_));
    values_.start = block_.allocate_shared(values_.bytes(tile_keys_));
    const Value warp_row = quotient(block_.thread(), warp_size) * warp_queries;
    const Value last_query = block_.size(parts_.queries) - 1;
    for (int64_t half = 0; half < 2; ++half) {
      const Value row = first_query + warp_row + block_.member({8, quad.size}) + 8 * half;
      bias_rows_.push_back(block_.at_most(lesser(row, last_query), last_query));
    }
    TileCopy query_copy(
        block_, queries_, tile_queries, chunks(depth_), [&](const Dim& row, const Dim& chunk, const Dim& lane) {
          const Dim tile = Dim::index(query_tile_index, ceil_div(parts_.queries, tile_queries));
          return parts_.element_of(parts_.query, tile * tile_queries + row, chunk, lanes_in_chunk(type_), lane);
        });
    query_copy.start(0, 1, queries_.start);
    query_copy.finish();
    block_.commit_copies();
    own_queries_ = queries_.from(warp_row);
    sums_.emplace(block_, warp_queries, width_, type_);

    const Value count = block_.size(tiles());
    const Variable begin(builder_, {Base::i64}, 0);
    const Variable end(builder_, {Base::i64}, count);
    const Variable skipped(builder_, {Base::f32}, minus_infinity);
    const bool skips = !op_.bias.empty() && tiles().range().max >= fewest_tiles_to_skip;
    if (skips) builder_.when(fewest_tiles_to_skip <= count, [&] { skip_hidden_tiles(begin, end, skipped); });
    const auto take_range = [&] {
      const Value first = block_.at_most(begin.get(), count);
      take_tiles(skips ? first : 0, skips ? block_.at_most(end.get(), count) : count);
    };
    if (!skips) {
      take_range();
    } else {
      builder_.repeat_while(
          [&] {
            take_range();
            const Value lowest = lesser(softmaxes_[0].largest(), softmaxes_[1].largest());
            return block_.any_thread(lowest - skipped.get() < negligible_gap);
          },
          [&] {
            begin.set(0);
            end.set(count);
            skipped.set(minus_infinity);
            sums_.value().clear();
            for (const OnlineSoftmax& softmax : softmaxes_) softmax.clear();
          });
    }
    const Values totals = block_.combine({softmaxes_[0].total(), softmaxes_[1].total()}, quad, std::plus());
    const std::vector<WarpTile::Run>& runs = sums_.value().runs();
    for (size_t k = 0; k < runs.size(); ++k) {
      const Value row = first_query + warp_row + runs[k].row;
      parts_.write(row, runs[k].column, runs[k].sums.get(), totals[2 * k / runs.size()], 1);
    }
  }

  /// For each of this thread's two queries, its runs of keys in a tile.
  std::array<Values, 2> read_runs(const AttentionParts::Input& input, const Value& tile, bool is_whole) {
    const Value own = tile * tile_keys_ + block_.member(quad) * key_run;
    const auto read = [&](const Value& row, int64_t first) {
      return is_whole ? parts_.read_inside(input, row, own + first, key_run)
                      : parts_.read_row(input, row, own + first, key_run);
    };
    std::array<Values, 2> runs;
    for (int64_t first = 0; first < tile_keys_; first += key_group) {
      runs[0].push_back(read(bias_rows_[0], first));
      runs[1].push_back(input.element.depends_on(parts_.row_axis) ? read(bias_rows_[1], first) : runs[0].back());
    }
    return runs;
  }

  /// The highest score that a hidden key can have, and infinity for any other.
  [[nodiscard]] AttentionParts::Input ceilings() const {
    const auto number = [](double value) { return Expr::constant(ElementType::f32, value); };
    const Expr& bias = parts_.bias.element;
    Expr ceiling = select(less_equal(bias, number(hiding_bias)), bias * number(0.5), number(-minus_infinity));
    if (!op_.mask.empty())
      ceiling = select(!parts_.mask.element && less_equal(bias, number(hiding_masked_bias)), bias, ceiling);
    return {ceiling, parts_.queries, op_.keys, minus_infinity};
  }

  /// Leaves at least one tile. `skipped` becomes the highest ceiling that this thread has passed over.
  void skip_hidden_tiles(const Variable& begin, const Variable& end, const Variable& skipped) {
    builder_.loop(2, [&](const Value& side) {
      const Value from_end = side < 1;
      const Variable highest(builder_, {Base::f32});
      builder_.repeat_while(
          [&] {
            const Value first = begin.get();
            const Value last = end.get() - 1;
            const Value tile = block_.at_most(select(from_end, last, first), block_.size(tiles()));
            const std::array<Values, 2> runs = read_runs(ceilings(), tile, mod(op_.keys, tile_keys_) == 0);
            const Value upper = largest_of(runs[0]);
            const Value own = larger(upper, largest_of(runs[1]));
            highest.set(own);
            const Value is_hidden = inverted(block_.any_thread(equal(own, -minus_infinity)));
            return is_hidden & (first < last);
          },
          [&] {
            const Value before = skipped.get();
            skipped.set(larger(before, highest.get()));
            builder_.when(from_end, [&] { end.set(end.get() - 1); }, [&] { begin.set(begin.get() + 1); });
          });
    });
  }

  void take_tiles(const Value& begin, const Value& end) {
    WarpTile& sums = sums_.value();
    TileCopy key_copy(block_, keys_, tile_keys_, chunks(depth_), rows_of_keys(parts_.key));
    TileCopy value_copy(block_, values_, tile_keys_, chunks(width_), rows_of_keys(parts_.value));
    for (TileCopy* copy : {&key_copy, &value_copy}) copy->shuffle_rows(row_of_key);
    const auto publish = [&] {
      block_.wait_for_copies(0);
      block_.sync();
    };
    key_copy.start(begin, begin < end, keys_.start);
    block_.commit_copies();
    key_copy.finish();
    publish();
    std::vector<Values> held_queries;
    for (int64_t step = 0; std::max(depth_, width_) <= short_head && step < depth_ / 16; ++step)
      held_queries.push_back(sums.left_fragments(own_queries_, step));

    bool bias_is_loaded = false;
    for_each_part(parts_.bias.element, [&](const Expr& part) { bias_is_loaded |= part.kind() == Expr::Kind::load; });
    const auto take_tile = [&](const Value& tile, bool is_whole) {
      value_copy.start(tile, 1, values_.start);
      block_.commit_copies();
      if (!overlaps_) value_copy.finish();
      // Loads start early. A bias that is only computed would hold its registers for nothing.
      std::array<Values, 2> biases;
      if (bias_is_loaded) biases = read_runs(parts_.bias, tile, is_whole);
      WarpTile products(block_, warp_queries, tile_keys_, type_, true);
      for (int64_t step = 0; step < depth_ / 16; ++step) {
        const Values left = held_queries.empty() ? products.left_fragments(own_queries_, step) : held_queries[step];
        products.add_product(left, products.right_fragments(keys_, step));
      }
      if (overlaps_) value_copy.finish();
      publish();
      const auto start_next_keys = [&] {
        const Value next = tile + 1;
        key_copy.start(next, next < end, keys_.start);
        block_.commit_copies();
      };
      if (is_whole && overlaps_) start_next_keys();
      if (!bias_is_loaded) biases = read_runs(parts_.bias, tile, is_whole);
      const std::array<Values, 2> weights = weigh(products, biases, tile, is_whole);
      for (int64_t step = 0; step < tile_keys_ / 16; ++step) {
        const Value fragment =
            joined({weights[0][2 * step], weights[1][2 * step], weights[0][2 * step + 1], weights[1][2 * step + 1]});
        sums.add_product({fragment}, sums.right_fragments(values_, step));
      }
      if (is_whole && !overlaps_) start_next_keys();
      if (is_whole) key_copy.finish();
      publish();
    };
    // A last tile that is not whole has code of its own, which keeps its bounds tests out of the loop.
    const Value whole = block_.size(floor_div(op_.keys, tile_keys_));
    const Value last = lesser(end, whole);
    builder_.loop(begin, last.known() ? last : block_.at_most(last, whole), 1,
                  [&](const Value& tile) { take_tile(tile, true); });
    if (mod(op_.keys, tile_keys_) == 0) return;
    // Spelled as `whole`, its biases would be moved out of the loop that starts again, and fill the registers.
    builder_.when(whole < end, [&] { take_tile(block_.at_most(end - 1, whole), false); });
  }

  /// Gives the weights of both queries in pairs, and scales the earlier sums to go with them.
  std::array<Values, 2> weigh(const WarpTile& products, const std::array<Values, 2>& biases, const Value& tile,
                              bool is_whole) {
    const std::array<Values, 2> masks =
        op_.mask.empty() ? std::array<Values, 2>() : read_runs(parts_.mask, tile, is_whole);
    const int64_t pairs = tile_keys_ / 8;
    std::array<Values, 2> scores;
    Values bounds;
    for (int64_t half = 0; half < 2; ++half) {
      for (int64_t pair = 0; pair < pairs; ++pair) {
        const auto own = [&](const Values& runs) { return extract(runs[2 * pair / key_run], 2 * pair % key_run, 2); };
        Value score = products.runs()[half * pairs + pair].sums.get();
        if (!op_.mask.empty()) score = select(own(masks.at(half)), score, 0);
        if (!op_.bias.empty() || !is_whole) score = score + own(biases.at(half));
        scores.at(half).push_back(score);
      }
      bounds.push_back(largest_of(scores.at(half)));
    }
    bounds = block_.combine(bounds, quad, larger);
    const std::span<const WarpTile::Run> runs = sums_.value().runs();
    for (size_t half = 0; half < 2; ++half) {
      const Value factor = softmaxes_[half].raise_to(bounds[half]);
      for (const WarpTile::Run& run : runs.subspan(half * runs.size() / 2, runs.size() / 2))
        run.sums.set(run.sums.get() * factor);
      for (Value& pair : scores.at(half)) pair = packed_pair(block_, type_, softmaxes_[half].weigh(pair));
    }
    return scores;
  }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  AttentionParts parts_;
  const ir::FusedAttention& op_;
  ElementType type_;
  /// Padded to whole fragments.
  int64_t depth_;
  int64_t width_;
  int64_t tile_keys_ = key_group;
  /// Whether there is room for a tile on its way while another is multiplied.
  bool overlaps_ = true;
  SharedMatrix queries_;
  SharedMatrix keys_;
  SharedMatrix values_;
  SharedMatrix own_queries_;
  /// This thread's two queries. Those beyond the last take its bias.
  Values bias_rows_;
  std::vector<OnlineSoftmax> softmaxes_;
  std::optional<WarpTile> sums_;
};

}  // namespace

bool suits_flash_attention(const ir::FusedAttention& op, const KernelOptions& options) {
  const auto suits = [](const Dim& size) { return size.is_constant() && size != 0 && size.value() <= longest_vector; };
  return suits(op.depth) && suits(op.shape.back()) && std::ssize(op.shape) <= query_tile_index &&
         shared_bytes(op, key_group) <= options.shared_budget();
}

void generate_flash_attention(ThreadBlock& block, ElementType type, bool short_tiles) {
  FlashAttention(block, type, short_tiles).generate();
}

}  // namespace onnxc::backends::gpu
