#include "compiler/frontend/repeats/block_search.h"

#include <algorithm>
#include <map>
#include <queue>
#include <tuple>
#include <unordered_map>

#include "compiler/frontend/repeats/candidates.h"
#include "compiler/frontend/repeats/suffix_array.h"
#include "compiler/frontend/repeats/wiring.h"

namespace onnxc::frontend {
namespace {

/// The least that a block must save in stored nodes: two instances of five, or three of three.
constexpr int64_t min_saving = 3;
/// The same inside a function, for a block whose edges are not those of a whole layer. It is above what the two norms,
/// the three projections or the two rotary embeddings of a transformer layer would save, and below four experts.
constexpr int64_t min_torn_saving = 16;

class BlockSearch {
 public:
  BlockSearch(const Dataflow& flow, const Sequence& sequence, bool in_function)
      : flow_(flow), sequence_(sequence), in_function_(in_function), suffixes_(sequence.labels) {}

  /// Greedy. A score only falls as ranges are taken or wiring is checked, so the queue holds upper bounds.
  std::vector<Repeat> run() {
    const std::vector<Candidate> candidates = find_candidates(sequence_, suffixes_, 0);
    using Entry = std::tuple<int64_t, bool, int32_t, size_t>;
    std::priority_queue<Entry> queue;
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
    for (const int32_t start : repeat.starts) {
      const int32_t torn = static_cast<int32_t>(sequence_.cuts[start].tear) +
                           static_cast<int32_t>(sequence_.cuts[start + repeat.length].tear);
      points += std::max(sequence_.plain_count(start, repeat.length) - 1 - torn, 1);
    }
    return points;
  }

  [[nodiscard]] int64_t score(const std::vector<Repeat>& repeats) const {
    int64_t points = 0;
    for (const Repeat& repeat : repeats) points += score(repeat);
    return points;
  }

  /// Whether some instance directly follows another and reads its last result, as layers do and branches do not.
  [[nodiscard]] bool is_chained(const Repeat& repeat) const {
    const auto feeds_next = [&](int32_t start, int32_t next) {
      if (next != start + repeat.length) return false;
      const auto in_next = [&](Id user) { return sequence_.reach[user] < next + repeat.length; };
      return std::ranges::any_of(flow_.operations[sequence_.operations[next - 1]].results, [&](Id result) {
        return result != no_id && std::ranges::any_of(flow_.values[result].users, in_next);
      });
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

  [[nodiscard]] bool is_worthwhile(const Repeat& repeat) const {
    const int64_t saving = std::ssize(repeat.starts) * (repeat.length - 1) - repeat.length;
    if (saving < min_saving || sequence_.plain_count(repeat.starts.front(), repeat.length) == 0) return false;
    const Tear tear = worst_tear(repeat.starts.front(), repeat.length);
    if (is_chained(repeat) && (!in_function_ || tear < Tear::epilogue)) return true;
    // What is left of a stack of calls is not worth a second level, unless much else repeats with it.
    if (tear == Tear::attention || sequence_.plain_count(repeat.starts.front(), repeat.length) < min_period)
      return false;
    const auto is_whole = [&](int32_t start) { return is_whole_layer(start, repeat.length, 1); };
    return !in_function_ || saving >= min_torn_saving || std::ranges::count_if(repeat.starts, is_whole) >= 2;
  }

  /// The free occurrences of a candidate, grouped by their exact wiring.
  [[nodiscard]] std::vector<Repeat> verified_repeats(const Candidate& candidate) const {
    const Repeat alike = free_occurrences(candidate);
    if (!is_worthwhile(alike)) return {};
    std::map<Wiring, size_t> groups;
    std::vector<Repeat> repeats;
    for (const int32_t start : alike.starts) {
      const auto [group, added] =
          groups.try_emplace(Wiring(flow_, sequence_.range(start, alike.length), sequence_.reach), repeats.size());
      if (added) repeats.push_back({.length = alike.length});
      repeats[group->second].starts.push_back(start);
    }
    std::erase_if(repeats, [&](const Repeat& repeat) {
      return !is_worthwhile(repeat) || (!candidate.periodic && !is_connected(repeat.starts.front(), repeat.length));
    });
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
      if (score(repeats) > score(best)) best = std::move(repeats);
    }
    // Small pieces of a large block can wait until its body is searched.
    return 2 * score(best) < score(outer) ? outer : innermost_layers(std::move(best));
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
