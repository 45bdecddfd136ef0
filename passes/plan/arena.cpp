#include "passes/plan/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace onnxc::passes {
namespace {

/// Keeps sums of typical sizes from overflowing.
constexpr int64_t largest_typical_bytes = int64_t{1} << 38;
/// A buffer this many times smaller than a gap takes it only if no tighter one fits. It would gain little from the
/// cache, and would split the gap for as long as it lives.
constexpr int64_t most_slack = 16;

/// The free ranges of an arena of typical sizes.
class Gaps {
 public:
  [[nodiscard]] int64_t top() const { return top_; }

  int64_t take(int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second.bytes < bytes) continue;
      if (best == gaps_.end() || cost(gap->second, bytes) < cost(best->second, bytes)) best = gap;
    }
    if (best == gaps_.end()) return extend(bytes);
    const auto [offset, gap] = *best;
    gaps_.erase(best);
    if (gap.bytes > bytes) gaps_[offset + bytes] = {gap.bytes - bytes, gap.freed_at};
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes, int64_t step) {
    if (const auto above = gaps_.find(offset + bytes); above != gaps_.end()) {
      bytes += above->second.bytes;
      gaps_.erase(above);
    }
    if (const auto below = ending_at(offset); below != gaps_.end()) {
      below->second = {below->second.bytes + bytes, step};
    } else {
      gaps_[offset] = {bytes, step};
    }
  }

 private:
  struct Gap {
    int64_t bytes;
    int64_t freed_at;
  };
  using Map = std::map<int64_t, Gap>;

  static std::tuple<int64_t, int64_t, int64_t> cost(const Gap& gap, int64_t bytes) {
    return {gap.bytes > bytes * most_slack ? gap.bytes : 0, -gap.freed_at, gap.bytes};
  }

  Map::iterator ending_at(int64_t offset) {
    auto gap = gaps_.lower_bound(offset);
    if (gap == gaps_.begin()) return gaps_.end();
    --gap;
    return gap->first + gap->second.bytes == offset ? gap : gaps_.end();
  }

  int64_t extend(int64_t bytes) {
    int64_t offset = top_;
    if (const auto last = ending_at(top_); last != gaps_.end()) {
      offset = last->first;
      gaps_.erase(last);
    }
    top_ = offset + bytes;
    return offset;
  }

  Map gaps_;
  int64_t top_ = 0;
};

int64_t aligned_size(const ArenaRequest& request) {
  const int64_t bytes = std::clamp<int64_t>(request.typical_bytes, 1, largest_typical_bytes);
  return (bytes + arena_alignment - 1) / arena_alignment * arena_alignment;
}

}  // namespace

ArenaLayout lay_out_arena(std::span<const ArenaRequest> requests) {
  ArenaLayout layout;
  layout.below.resize(requests.size());
  std::vector<int64_t> offsets;
  Gaps gaps;
  std::map<int64_t, int64_t> live_by_offset;
  std::multimap<int64_t, int64_t> live_by_last_step;
  for (int64_t buffer = 0; buffer < std::ssize(requests); ++buffer) {
    while (!live_by_last_step.empty() && live_by_last_step.begin()->first < requests[buffer].first) {
      const auto [step, dead] = *live_by_last_step.begin();
      live_by_last_step.erase(live_by_last_step.begin());
      live_by_offset.erase(offsets[dead]);
      gaps.give_back(offsets[dead], aligned_size(requests[dead]), step);
    }
    offsets.push_back(gaps.take(aligned_size(requests[buffer])));
    live_by_last_step.emplace(requests[buffer].last, buffer);
    // The live buffers are already in order among themselves, so its two neighbours settle its place among all of them.
    const auto placed = live_by_offset.emplace(offsets.back(), buffer).first;
    if (placed != live_by_offset.begin()) layout.below[buffer].push_back(std::prev(placed)->second);
    if (std::next(placed) != live_by_offset.end()) layout.below[std::next(placed)->second].push_back(buffer);
  }
  layout.order.resize(requests.size());
  std::iota(layout.order.begin(), layout.order.end(), 0);
  std::ranges::sort(layout.order, {}, [&](int64_t buffer) { return std::pair(offsets[buffer], buffer); });
  layout.typical_bytes = gaps.top();
  return layout;
}

}  // namespace onnxc::passes
