#include "compiler/frontend/repeats/candidates.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <tuple>

namespace onnxc::frontend {
namespace {

/// For each offset into a run, up to its third period: the values that pass it on their way from one instance to the
/// next. Those that go further, like skip connections, cost the same wherever the instances are cut.
std::vector<int32_t> local_crossings(const Sequence& sequence, int32_t start, int32_t extent, int32_t period) {
  const int32_t length = std::min(extent, 3 * period);
  std::vector<int32_t> last_reader(length);
  for (int32_t reader = 0; reader < length; ++reader) {
    for (const int32_t source : sequence.sources[start + reader]) {
      if (source - start >= std::max(reader - period, 0)) last_reader[source - start] = reader;
    }
  }
  std::vector<int32_t> crossings(length + 1);
  for (int32_t source = 0; source < length; ++source) {
    if (last_reader[source] == 0) continue;
    ++crossings[source + 1];
    --crossings[last_reader[source] + 1];
  }
  std::partial_sum(crossings.begin(), crossings.end(), crossings.begin());
  return crossings;
}

/// Chooses where in a run of `extent` labels the first instance starts.
Candidate choose_phase(const Sequence& sequence, int32_t start, int32_t extent, int32_t period) {
  // Judged between the first two instances, where both sides of the cut are the block.
  const std::vector<int32_t> crossings = local_crossings(sequence, start, extent, period);
  const auto cut = [&](int32_t phase) {
    return Cut{crossings[period + phase], sequence.cuts[start + period + phase].tear};
  };
  const auto cost = [&](int32_t phase) { return std::pair(cut(phase).crossings, cut(phase).tear); };
  const int32_t keeping_all = std::ranges::min(std::views::iota(0, extent % period + 1), {}, cost);
  const int32_t cheapest = std::ranges::min(std::views::iota(0, period), {}, cost);
  // A narrower cut is worth one instance: without it every instance would be torn in the middle.
  const bool give_up_one = extent >= 3 * period && cut(cheapest).crossings < cut(keeping_all).crossings;
  return {start + (give_up_one ? cheapest : keeping_all), period, true};
}

/// Trims a match at `first` and `second` to the best cut in each of its halves.
Candidate trim_match(const Sequence& sequence, int32_t first, int32_t second, int32_t length) {
  const auto cost = [&](int32_t offset, int32_t trimmed) {
    const Cut one = sequence.cuts[first + offset];
    const Cut other = sequence.cuts[second + offset];
    return std::tuple(one.crossings + other.crossings, static_cast<int32_t>(std::max(one.tear, other.tear)) + trimmed);
  };
  const auto half = std::views::iota(0, (length + 1) / 2);
  const int32_t front = std::ranges::min(half, {}, [&](int32_t trimmed) { return cost(trimmed, trimmed); });
  const int32_t back = std::ranges::min(half, {}, [&](int32_t trimmed) { return cost(length - trimmed, trimmed); });
  return {first + front, length - front - back, false};
}

/// Calls at a block's edges save nothing more, and would hide the places where other calls surround the same nodes.
Candidate without_outer_calls(const Sequence& sequence, int32_t start, int32_t length) {
  for (; length > 0 && sequence.plain_count(start, 1) == 0; --length) ++start;
  while (length > 0 && sequence.plain_count(start + length - 1, 1) == 0) --length;
  return {start, length, false};
}

Candidate candidate_from_match(const Sequence& sequence, int32_t first, int32_t second, int32_t length) {
  const int32_t extent = length >= second - first ? second - first + length : length;
  const int32_t period = shortest_period(std::span(sequence.labels).subspan(first, extent));
  return extent >= 2 * period ? choose_phase(sequence, first, extent, period)
                              : trim_match(sequence, first, second, length);
}

}  // namespace

std::vector<Candidate> find_candidates(const Sequence& sequence, const SuffixArray& suffixes, int32_t offset) {
  std::vector<Candidate> candidates;
  FlatMap<std::string_view, size_t> by_labels;
  const auto add = [&](const Candidate& candidate) {
    const std::string_view labels(reinterpret_cast<const char*>(&sequence.labels[candidate.start]),
                                  candidate.length * sizeof(int32_t));
    const auto [known, added] = by_labels.try_emplace(labels, candidates.size());
    if (added) candidates.push_back(candidate);
    if (candidate.periodic) candidates[known->second] = candidate;
  };
  for (size_t rank = 1; rank < suffixes.starts.size(); ++rank) {
    const int32_t first = offset + std::min(suffixes.starts[rank - 1], suffixes.starts[rank]);
    const int32_t second = offset + std::max(suffixes.starts[rank - 1], suffixes.starts[rank]);
    // Only matches that cannot grow to the left; their lengths sum to O(n log n).
    if (suffixes.common[rank] < min_period) continue;
    if (first > offset && sequence.labels[first - 1] == sequence.labels[second - 1]) continue;
    const Candidate candidate = candidate_from_match(sequence, first, second, suffixes.common[rank]);
    if (candidate.periodic && candidate.length >= min_period) add(candidate);
    const Candidate inner = without_outer_calls(sequence, candidate.start, candidate.length);
    if (inner.length >= min_scattered_length) add(inner);
  }
  return candidates;
}

}  // namespace onnxc::frontend
