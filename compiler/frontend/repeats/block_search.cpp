#include "compiler/frontend/repeats/block_search.h"

#include <algorithm>
#include <map>
#include <queue>
#include <tuple>
#include <unordered_map>

#include "compiler/frontend/repeats/candidates.h"
#include "compiler/frontend/repeats/operator_traits.h"
#include "compiler/frontend/repeats/suffix_array.h"
#include "compiler/frontend/repeats/wiring.h"

namespace onnxc::frontend {
namespace {

/// The least that a block must save in stored nodes: two instances of five, or three of three.
constexpr int64_t min_saving = 3;
/// The same inside a function, for a block whose edges are not those of a whole layer. Four small experts save more.
constexpr int64_t min_torn_saving = 16;

/// Stacked layers go before a part that several kinds of layer have in common, as an encoder and a decoder have
/// attention.
constexpr int64_t stacked_weight = 2;

class BlockSearch {
 public:
  BlockSearch(const Dataflow& flow, const Sequence& sequence, bool in_function)
      : flow_(flow), sequence_(sequence), in_function_(in_function), suffixes_(sequence.labels) {}

  /// Greedy. A score only falls as ranges are taken or wiring is checked, so the queue holds upper bounds.
  std::vector<Repeat> run() {
    const std::vector<Candidate> candidates = find_candidates(sequence_, suffixes_, 0);
    std::priority_queue<std::tuple<int64_t, bool, int32_t, size_t>> queue;
    const auto offer = [&](int64_t points, size_t index) {
      queue.emplace(points, candidates[index].periodic, -candidates[index].start, index);
    };
    for (size_t i = 0; i < candidates.size(); ++i) offer(score(free_occurrences(candidates[i])), i);
    while (!queue.empty()) {
      const auto [bound, periodic, earliness, index] = queue.top();
      queue.pop();
      std::vector<Repeat> repeats = verified_repeats(candidates[index]);
      if (repeats.empty()) continue;
      if (const int64_t points = score(repeats); points < bound) {
        offer(points, index);
        continue;
      }
      for (Repeat& repeat : innermost_layers(std::move(repeats))) take(std::move(repeat));
    }
    return std::move(chosen_);
  }

 private:
  [[nodiscard]] bool is_free(int32_t start, int32_t length) const {
    const auto next = taken_.upper_bound(start);
    return next == taken_.end() || next->second >= start + length;
  }

  void take(Repeat repeat) {
    for (const int32_t start : repeat.starts) taken_.emplace(start + repeat.length, start);
    chosen_.push_back(std::move(repeat));
  }

  [[nodiscard]] Tear worst_tear(int32_t start, int32_t length) const {
    return std::max(sequence_.cuts[start].tear, sequence_.cuts[start + length].tear);
  }

  /// Whether both edges are as clean as those between layers, which `crossings` values cross.
  [[nodiscard]] bool is_whole_layer(int32_t start, int32_t length, int32_t crossings) const {
    return sequence_.cuts[start].crossings <= crossings && sequence_.cuts[start + length].crossings <= crossings &&
           worst_tear(start, length) < Tear::epilogue;
  }

  template <class Accept>
  static Repeat disjoint(const std::vector<int32_t>& starts, int32_t length, const Accept& accept) {
    Repeat repeat{.length = length};
    for (const int32_t start : starts) {
      if ((repeat.starts.empty() || start >= repeat.starts.back() + length) && accept(start)) {
        repeat.starts.push_back(start);
      }
    }
    return repeat;
  }

  [[nodiscard]] Repeat free_occurrences(const Candidate& candidate) const {
    return disjoint(suffixes_.occurrences(candidate.start, candidate.length), candidate.length, [&](int32_t start) {
      return is_free(start, candidate.length) &&
             (candidate.periodic || worst_tear(start, candidate.length) != Tear::attention);
    });
  }

  /// The nodes that leave this graph, calls aside, less what their edges tear.
  [[nodiscard]] int64_t score(const Repeat& repeat) const {
    int64_t points = 0;
    for (size_t i = 0; i < repeat.starts.size(); ++i) {
      const int32_t start = repeat.starts[i];
      const int32_t torn = static_cast<int32_t>(sequence_.cuts[start].tear) +
                           static_cast<int32_t>(sequence_.cuts[start + repeat.length].tear);
      const int32_t plain = sequence_.plain_count(start, repeat.length);
      const bool stacked = (i > 0 && repeat.starts[i - 1] + repeat.length == start) ||
                           (i + 1 < repeat.starts.size() && repeat.starts[i + 1] == start + repeat.length);
      points += (stacked && plain == repeat.length ? stacked_weight : 1) * std::max(plain - 1 - torn, 1);
    }
    return points;
  }

  [[nodiscard]] int64_t score(const std::vector<Repeat>& repeats) const {
    int64_t points = 0;
    for (const Repeat& repeat : repeats) points += score(repeat);
    return points;
  }

  /// Whether some instance directly follows another and reads from it, as layers do and branches do not.
  [[nodiscard]] bool is_chained(const Repeat& repeat) const {
    const auto feeds_next = [&](int32_t start, int32_t next) {
      if (next != start + repeat.length) return false;
      const auto in_previous = [&](int32_t source) { return source >= start && source < next; };
      return std::ranges::any_of(
          std::span(sequence_.sources).subspan(next, repeat.length),
          [&](const std::vector<int32_t>& sources) { return std::ranges::any_of(sources, in_previous); });
    };
    return std::ranges::adjacent_find(repeat.starts, feeds_next) != repeat.starts.end();
  }

  /// The end of one branch and the start of the next can repeat together, but they are no block.
  [[nodiscard]] bool is_connected(int32_t start, int32_t length) const {
    int32_t earliest_source = start + length;
    std::unordered_map<Id, int32_t> first_readers;
    for (int32_t position = start; position < start + length; ++position) {
      for (const Id value : flow_.operations[sequence_.operations[position]].operands)
        first_readers.try_emplace(value, position);
    }
    for (int32_t position = start + length - 1; position > start; --position) {
      for (const Id value : flow_.operations[sequence_.operations[position]].operands) {
        if (value == no_id || flow_.values[value].constant != nullptr) continue;
        const int32_t made = flow_.producer(value) == no_id ? -1 : sequence_.reach[flow_.producer(value)];
        earliest_source = std::min(earliest_source, made >= start ? made : first_readers.at(value));
      }
      if (earliest_source >= position) return false;
    }
    return true;
  }

  [[nodiscard]] const Node& node_at(int32_t position) const {
    return *flow_.operations[sequence_.operations[position]].node;
  }

  /// Norms, activations and projections repeat too, but run fastest when they are optimized with their neighbours.
  [[nodiscard]] bool is_more_than_a_fragment(const Repeat& repeat, int64_t saving) const {
    const auto is_whole = [&](int32_t start) { return is_whole_layer(start, repeat.length, 1); };
    if (std::ranges::count_if(repeat.starts, is_whole) >= 2) return true;
    int contractions = 0;
    for (int32_t i = 0; i < repeat.length; ++i)
      contractions += is_contraction(node_at(repeat.starts.front() + i)) ? 1 : 0;
    return contractions >= 2 && (!in_function_ || saving >= min_torn_saving);
  }

  [[nodiscard]] bool is_worthwhile(const Repeat& repeat) const {
    const int64_t saving = std::ssize(repeat.starts) * (repeat.length - 1) - repeat.length;
    if (saving < min_saving) return false;
    const int32_t plain = sequence_.plain_count(repeat.starts.front(), repeat.length);
    const Tear tear = worst_tear(repeat.starts.front(), repeat.length);
    if (plain > 0 && is_chained(repeat) && (!in_function_ || tear < Tear::epilogue)) return true;
    // What is left of a stack of calls is not worth a second level, unless much else repeats with it.
    if (tear == Tear::attention || plain < min_period) return false;
    const bool is_first_block =
        !in_function_ && chosen_.empty() && sequence_.plain_count(0, sequence_.size()) == sequence_.size();
    return is_first_block || is_more_than_a_fragment(repeat, saving);
  }

  /// For each contraction of a range, the first one that reads the same value.
  [[nodiscard]] std::vector<size_t> sibling_pattern(int32_t start, int32_t length) const {
    FlatMap<Id, size_t> first_readers;
    std::vector<size_t> pattern;
    for (const Id member : sequence_.range(start, length)) {
      const Dataflow::Operation& operation = flow_.operations[member];
      if (operation.operands.empty() || !is_contraction(*operation.node)) continue;
      pattern.push_back(first_readers.try_emplace(operation.operands.front(), pattern.size()).first->second);
    }
    return pattern;
  }

  /// Self-attention and cross-attention can have one wiring, but a function for both would not know that the three
  /// projections of the first read one value. An instance with a pattern of its own still joins the commonest.
  void split_by_siblings(const Repeat& wired, std::vector<Repeat>& repeats) const {
    std::map<std::vector<size_t>, std::vector<int32_t>> by_pattern;
    for (const int32_t start : wired.starts) by_pattern[sibling_pattern(start, wired.length)].push_back(start);
    std::vector<int32_t>& commonest =
        std::ranges::max_element(by_pattern, {}, [](const auto& entry) { return entry.second.size(); })->second;
    if (commonest.size() < 2) return;
    for (const auto& [pattern, starts] : by_pattern) {
      if (starts.size() == 1) commonest.insert(std::ranges::upper_bound(commonest, starts.front()), starts.front());
    }
    for (auto& [pattern, starts] : by_pattern) repeats.push_back({wired.length, std::move(starts)});
  }

  /// The free occurrences of a candidate, grouped by their exact wiring.
  [[nodiscard]] std::vector<Repeat> verified_repeats(const Candidate& candidate) const {
    const Repeat alike = free_occurrences(candidate);
    if (!is_worthwhile(alike)) return {};
    std::map<Wiring, std::vector<int32_t>> by_wiring;
    for (const int32_t start : alike.starts) {
      by_wiring[Wiring(flow_, sequence_.range(start, alike.length), sequence_.reach)].push_back(start);
    }
    std::vector<Repeat> repeats;
    for (auto& [wiring, starts] : by_wiring) split_by_siblings({alike.length, std::move(starts)}, repeats);
    std::erase_if(repeats, [&](const Repeat& repeat) {
      return !is_worthwhile(repeat) || (!candidate.periodic && !is_connected(repeat.starts.front(), repeat.length));
    });
    std::ranges::sort(repeats, {}, [](const Repeat& repeat) { return repeat.starts.front(); });
    return repeats;
  }

  /// Where a block is itself made of repeated layers, as in AAB AAB A, those go first, so that the ones outside the
  /// larger block become calls too. The next round finds the larger block again, around those calls.
  [[nodiscard]] std::vector<Repeat> innermost_layers(std::vector<Repeat> outer) const {
    const int32_t offset = outer.front().starts.front();
    const int32_t length = outer.front().length;
    if (length < 2 * min_scattered_length) return outer;
    const int32_t crossings =
        std::max({sequence_.cuts[offset].crossings, sequence_.cuts[offset + length].crossings, 1});
    const SuffixArray inside(std::span(sequence_.labels).subspan(offset, length));
    std::vector<Repeat> best;
    for (const Candidate& candidate : find_candidates(sequence_, inside, offset)) {
      if (candidate.length < min_scattered_length) continue;
      const auto is_whole = [&](int32_t start) { return is_whole_layer(offset + start, candidate.length, crossings); };
      const std::vector<int32_t> starts = inside.occurrences(candidate.start - offset, candidate.length);
      Repeat here = disjoint(starts, candidate.length, [](int32_t /*start*/) { return true; });
      const bool whole = std::ranges::count_if(here.starts, is_whole) >= 2;
      for (int32_t& start : here.starts) start += offset;
      if (!whole && !(candidate.periodic && is_chained(here))) continue;
      std::vector<Repeat> repeats = verified_repeats(candidate);
      const auto repeats_inside = [&](const Repeat& repeat) {
        return std::ranges::lower_bound(repeat.starts, offset + length) -
                   std::ranges::lower_bound(repeat.starts, offset) >=
               2;
      };
      if (std::ranges::any_of(repeats, repeats_inside) && score(repeats) > score(best)) best = std::move(repeats);
    }
    // Small pieces of a large block can wait until its body is searched.
    return 2 * stacked_weight * score(best) < score(outer) ? outer : innermost_layers(std::move(best));
  }

  const Dataflow& flow_;
  const Sequence& sequence_;
  bool in_function_;
  SuffixArray suffixes_;

  /// From the end of each chosen range to its start.
  std::map<int32_t, int32_t> taken_;
  std::vector<Repeat> chosen_;
};

}  // namespace

std::vector<Repeat> search_blocks(const Dataflow& flow, const Sequence& sequence, bool in_function) {
  return BlockSearch(flow, sequence, in_function).run();
}

}  // namespace onnxc::frontend
