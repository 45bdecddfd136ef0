// Attention for few queries. A block takes one query, and some of the columns of the values. Each team of threads has
// a softmax of its own over its share of the keys, which it reads where they lie, and the teams meet only at the end.
// With few heads, several blocks share the keys of a query in the same way. Their number does not depend on that of the
// keys, so the launch stays the same while a cache grows: those that would have nothing to do leave at once.

#include <algorithm>

#include "backends/gpu/kernels/attention_parts.h"
#include "backends/gpu/kernels/team_reduction.h"

namespace onnxc::backends::gpu {
namespace {

/// The threads that read one key or value together, and the keys whose loads they have in flight.
constexpr int64_t largest_key_team = 16;
constexpr int64_t keys_at_once = 4;
/// Several small blocks on each multiprocessor keep more loads in flight than one large one.
constexpr int64_t threads_when_split = 128;
constexpr double blocks_per_wanted = 3;
constexpr int64_t most_splits = 32;
/// Meeting the other blocks costs about as much as this many trips.
constexpr int64_t most_unsplit_trips = 2;

class DecodingAttention {
 public:
  explicit DecodingAttention(ThreadBlock& block) : block_(block), builder_(block.builder()), parts_(block) {
    const ir::FusedAttention& op = parts_.op;
    const int64_t longest = std::max(op.depth.range().max, parts_.width.range().max);
    const bool is_long = parts_.width.is_constant() && parts_.width.value() > largest_key_team * vector_lanes;
    const bool has_halves = lanes_for(op.value, parts_.row_axis + 1, parts_.width) > vector_lanes;
    lanes_ = is_long || has_halves ? 2 * vector_lanes : vector_lanes;
    team_ = {power_of_two_for(static_cast<double>(longest) / static_cast<double>(lanes_), 4, largest_key_team)};
    const int64_t threads = block.options().blocks_can_meet() ? threads_when_split : most_threads;
    const auto most_keys = static_cast<double>(op.keys.range().max);
    teams_ = {power_of_two_for(most_keys / keys_at_once, warp_size / team_.size, threads / team_.size), team_.size};
  }

  void generate() {
    const int64_t trip = teams_.size * keys_at_once;
    const Dim trips = ceil_div(parts_.op.keys, trip);
    const Dim pieces = ceil_div(parts_.width, columns());
    const Dim results = parts_.heads * parts_.queries * pieces;
    Dim splits = 1;
    if (block_.options().blocks_can_meet() && trips.range().max > most_unsplit_trips) {
      const auto wanted = static_cast<int64_t>(blocks_per_wanted * block_.options().wanted_blocks);
      splits = max(min(floor_div(wanted, max(results, 1)), std::min(most_splits, trips.range().max)), 1);
    }
    parts_.with_head({parts_.queries, pieces, splits}, teams_.size * team_.size, [&](const Values& index) {
      const Value busy = splits == 1 ? 1 : block_.size(max(min(splits, trips * is_less(most_unsplit_trips, trips)), 1));
      query_ = index[0];
      lane_ = block_.member(team_) * lanes_;
      column_ = index[1] * columns() + lane_;
      builder_.when(index[2] < busy, [&] {
        if (parts_.op.depth.range().max <= columns())
          whole_query_ = parts_.read_row(parts_.query, query_, lane_, lanes_);
        OnlineSoftmax softmax(block_, false);
        const Variable sums(builder_, {Base::f32, lanes_}, 0);
        builder_.loop(index[2] * trip, block_.size(parts_.op.keys), busy * trip,
                      [&](const Value& first) { take_keys(first, softmax, sums); });
        const Partial own = merge_teams(softmax, sums);
        if (splits == 1) return write(own);
        const Value records = block_.frame().scratch(results * splits * is_less(1, splits) * record_length());
        builder_.when(1 < busy, [&] { merge_blocks(own, records, block_.size(splits), busy); }, [&] { write(own); });
      });
    });
  }

 private:
  /// The softmax over some keys, and their weighted values in this thread's columns.
  struct Partial {
    Value sums;
    Value largest;
    Value total;
  };

  [[nodiscard]] int64_t columns() const { return team_.size * lanes_; }
  /// Of a Partial in scratch memory.
  [[nodiscard]] int64_t record_length() const { return columns() + vector_lanes; }

  // Keys beyond the last read the last again, so that no branch stands between the loads.
  void take_keys(const Value& first, OnlineSoftmax& softmax, const Variable& sums) {
    const Value count = block_.size(parts_.op.keys);
    Values keys;
    Values rows;
    Values values;
    for (int64_t k = 0; k < keys_at_once; ++k) {
      keys.push_back(block_.member(teams_) + k * teams_.size + first);
      rows.push_back(block_.at_most(lesser(keys.back(), count - 1), count));
      values.push_back(parts_.read_row(parts_.value, rows.back(), column_, lanes_));
    }
    Values biases;
    Values masks;
    for (const Value& row : rows) {
      biases.push_back(parts_.read_inside(parts_.bias, query_, row, 1));
      if (!parts_.op.mask.empty()) masks.push_back(parts_.read_inside(parts_.mask, query_, row, 1));
    }
    Values scores = products_with(rows);
    for (int64_t k = 0; k < keys_at_once; ++k) {
      const Value product = masks.empty() ? scores[k] : select(masks[k], scores[k], 0);
      const Value exists = keys[k] < count;
      scores[k] = select(exists, product + biases[k], minus_infinity);
      values[k] = select(exists, values[k], 0);
    }
    Value sum = softmax.raise_to(largest_of(scores));
    sum = sum * sums.get();
    for (int64_t k = 0; k < keys_at_once; ++k) sum = mul_add(softmax.weigh(scores[k]), values[k], sum);
    sums.set(sum);
  }

  Values products_with(const Values& keys) {
    std::vector<Variable> dots;
    for (size_t k = 0; k < keys.size(); ++k) dots.emplace_back(builder_, kernel::Type{Base::f32}, 0);
    builder_.loop(0, block_.size(parts_.op.depth), columns(), [&](const Value& first) {
      const Value column = first + lane_;
      const Value query = whole_query_ ? whole_query_ : parts_.read_row(parts_.query, query_, column, lanes_);
      for (size_t k = 0; k < keys.size(); ++k) {
        const Value key = parts_.read_row(parts_.key, keys[k], column, lanes_);
        Value dot = dots[k].get();
        for (int64_t lane = 0; lane < lanes_; ++lane)
          dot = mul_add(extract(query, lane, 1), extract(key, lane, 1), dot);
        dots[k].set(dot);
      }
    });
    Values products;
    for (const Variable& dot : dots) products.push_back(dot.get());
    return block_.combine(products, team_, std::plus());
  }

  Partial merge_teams(OnlineSoftmax& softmax, const Variable& sums) {
    const Value factor = softmax.raise_to(block_.combine({softmax.largest()}, teams_, larger).front());
    const Value own = sums.get() * factor;
    Values terms;
    for (int64_t lane = 0; lane < lanes_; ++lane) terms.push_back(extract(own, lane, 1));
    terms.push_back(softmax.total());
    terms = block_.combine(terms, teams_, std::plus());
    return {joined({terms.begin(), terms.end() - 1}), softmax.largest(), terms.back()};
  }

  /// Each block leaves a record, and the teams of the last one share those as they did the keys.
  void merge_blocks(const Partial& own, const Value& records, const Value& splits, const Value& busy) {
    const Value record = offset(records, block_.block_index() * record_length());
    builder_.when(block_.thread() < team_.size, [&] { builder_.store(offset(record, lane_), own.sums); });
    builder_.when(block_.thread() < 1,
                  [&] { builder_.store(offset(record, columns()), joined({own.largest, own.total})); });
    const Value result = quotient(block_.block_index(), splits);
    builder_.when(block_.arrives_last(result, busy), [&] {
      OnlineSoftmax softmax(block_, false);
      const Variable sums(builder_, {Base::f32, lanes_}, 0);
      builder_.loop(block_.member(teams_), busy, teams_.size, [&](const Value& split) {
        const Value other = offset(records, (result * splits + split) * record_length());
        const Value part = builder_.load({Base::f32, lanes_}, offset(other, lane_));
        const Value pair = builder_.load({Base::f32, 2}, offset(other, columns()));
        const Value largest = extract(pair, 0, 1);
        const Value factor = softmax.raise_to(largest);
        const Value earlier = sums.get() * factor;
        sums.set(mul_add(softmax.weigh(largest, extract(pair, 1, 1)), part, earlier));
      });
      write(merge_teams(softmax, sums));
    });
  }

  void write(const Partial& all) { parts_.write(query_, column_, all.sums, all.total, block_.thread() < team_.size); }

  ThreadBlock& block_;
  kernel::Builder& builder_;
  AttentionParts parts_;
  int64_t lanes_ = 0;
  /// The threads of one team, and those that have the same place in all teams.
  Team team_;
  Team teams_;
  Value query_;
  /// This thread's first column of a key, and of the values.
  Value lane_;
  Value column_;
  /// This thread's part, if one trip covers the query.
  Value whole_query_;
};

}  // namespace

void generate_decoding_attention(ThreadBlock& block) { DecodingAttention(block).generate(); }

}  // namespace onnxc::backends::gpu
