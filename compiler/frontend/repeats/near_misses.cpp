#include "compiler/frontend/repeats/near_misses.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "compiler/frontend/repeats/wiring.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// The share of a block's operations that a range must have to be worth a mention.
constexpr double min_likeness = 0.7;

class NearMissSearch {
 public:
  NearMissSearch(const Dataflow& flow, const Sequence& sequence, const Repeat& repeat)
      : flow_(flow), sequence_(sequence), model_start_(repeat.starts.front()), length_(repeat.length) {}

  /// The range [start, end) lies between instances, or between one and an end of the graph.
  void search_gap(int32_t start, int32_t end, bool follows_instance, bool precedes_instance) {
    if (2 * (end - start) < length_) return;
    for (; follows_instance && start < end && compare(start, end); start += length_) {
    }
    while (precedes_instance && 2 * (end - start) >= length_) {
      const int32_t found = best_start_before(start, end);
      if (!compare(found, end)) break;
      end = found;
    }
  }

  [[nodiscard]] std::vector<NearMiss> results() const {
    std::vector<NearMiss> misses;
    for (const auto& [position, miss] : by_position_) misses.push_back(miss);
    return misses;
  }

 private:
  [[nodiscard]] std::span<const int32_t> labels(int32_t start, int32_t end) const {
    return std::span(sequence_.labels).subspan(start, std::min(length_, end - start));
  }
  [[nodiscard]] std::span<const int32_t> block_labels() const { return labels(model_start_, sequence_.size()); }

  /// A near miss may have more or fewer operations than the block, so its start has to be looked for.
  [[nodiscard]] int32_t best_start_before(int32_t start, int32_t end) const {
    const auto misfit = [&](int32_t candidate) {
      const auto matched = std::ranges::mismatch(block_labels(), labels(candidate, end)).in1 - block_labels().begin();
      return std::pair(-matched, std::abs(end - candidate - length_));
    };
    return std::ranges::min(std::views::iota(std::max(start, end - length_ * 3 / 2), end - length_ / 2 + 1), {},
                            misfit);
  }

  [[nodiscard]] bool is_alike(std::span<const int32_t> other) const {
    std::map<int32_t, int32_t> unmatched;
    for (const int32_t label : block_labels()) ++unmatched[label];
    const auto common = std::ranges::count_if(other, [&](int32_t label) { return unmatched[label]-- > 0; });
    return static_cast<double>(common) >= min_likeness * length_;
  }

  bool compare(int32_t start, int32_t end) {
    const int32_t length = std::min(length_, end - start);
    if (!is_alike(labels(start, end))) return false;
    const Wiring block(flow_, sequence_.range(model_start_, length_), sequence_.reach);
    const auto same =
        static_cast<int32_t>(Wiring(flow_, sequence_.range(start, length), sequence_.reach).first_difference(block));
    if (same == length_) return false;
    const Node& expected = node_at(model_start_ + same);
    const int32_t position = start + std::min(same, length - 1);
    const Node& found = node_at(position);
    std::string difference = "other operands, or another constant for a shape";
    if (same == length) {
      difference = "no " + quote(expected.op_type) + " after it";
    } else if (found.op_type != expected.op_type) {
      difference = "the block has " + quote(expected.op_type) + " here";
    } else if (sequence_.labels[position] != sequence_.labels[model_start_ + same]) {
      difference = subgraphs(found).empty() ? "other attributes, or other optional operands" : "another subgraph";
    }
    by_position_.try_emplace(position, NearMiss{display_name(found), found.op_type, std::move(difference)});
    return true;
  }

  [[nodiscard]] const Node& node_at(int32_t position) const {
    return *flow_.operations[sequence_.operations[position]].node;
  }

  const Dataflow& flow_;
  const Sequence& sequence_;
  int32_t model_start_;
  int32_t length_;
  std::map<int32_t, NearMiss> by_position_;
};

}  // namespace

std::vector<NearMiss> find_near_misses(const Dataflow& flow, const Sequence& sequence, const Repeat& repeat) {
  NearMissSearch search(flow, sequence, repeat);
  int32_t gap_start = 0;
  for (const int32_t start : repeat.starts) {
    search.search_gap(gap_start, start, gap_start > 0, true);
    gap_start = start + repeat.length;
  }
  search.search_gap(gap_start, sequence.size(), true, false);
  return search.results();
}

}  // namespace onnxc::frontend
