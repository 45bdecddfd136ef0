#include "compiler/frontend/repeats/canonical_order.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <queue>
#include <tuple>

#include <utility>

#include "compiler/frontend/dependency_order.h"
#include "compiler/frontend/repeats/greatest_first.h"

namespace onnxc::frontend {
namespace {

/// Two like readers are usually the halves of one block, such as its keys and values.
constexpr size_t min_parallel_branches = 3;
/// Enough for an expert to slice, reshape and cast its gate before it multiplies by it.
constexpr int max_steps_to_join = 4;
constexpr size_t max_join_operands = 5;

class Orderer {
 public:
  Orderer(const Dataflow& flow, const Neighborhoods& neighborhoods)
      : flow_(flow), around_(neighborhoods), count_(static_cast<Id>(flow.operations.size())) {}

  std::vector<Id> order() {
    measure_depths();
    std::vector<Id> order = depth_first();
    const std::vector<int64_t> ranks = sharing_ranks();
    sort_greatest_first(order, [&](Id operation) { return ranks[operation]; });
    std::erase_if(order, [&](Id operation) { return flow_.operations[operation].floating; });
    positions_.resize(count_, no_id);
    for (size_t i = 0; i < order.size(); ++i) positions_[order[i]] = static_cast<int>(i);
    return with_early_taps(order, find_taps(order));
  }

 private:
  template <class Visit>
  void for_each_user(Id operation, const Visit& visit) const {
    for (const Id result : flow_.operations[operation].results) {
      if (result != no_id) std::ranges::for_each(flow_.values[result].users, visit);
    }
  }

  /// A shared value counts as an input, so that the deepest operand is the one that comes from the previous block.
  [[nodiscard]] int depth(Id value) const {
    return flow_.producer(value) == no_id || around_.shared[value] ? 0 : depths_[flow_.producer(value)];
  }

  void measure_depths() {
    for (const Dataflow::Operation& operation : flow_.operations) {
      int deepest = 0;
      for (const Id operand : operation.operands) deepest = std::max(deepest, depth(operand));
      depths_.push_back(deepest + (operation.floating ? 0 : 1));
    }
  }

  /// The operand at `slot`, with those of a commutative operation in an order that the file has no part in.
  [[nodiscard]] Id operand(Id operation, size_t slot) const {
    const std::vector<Id>& operands = flow_.operations[operation].operands;
    if (!flow_.operations[operation].commutative) return operands[slot];
    const auto key = [&](Id value) {
      const Id producer = flow_.anchored_producer(value);
      if (producer == no_id) return std::tuple(uint64_t{0}, depth(value), uint64_t{0});
      return std::tuple(flow_.operations[producer].hash, depth(value), around_.wide_kind[producer]);
    };
    return operands[key(operands[0]) < key(operands[1]) ? 1 - slot : slot];
  }

  /// Visits deep operands first. All operations of a kind vote on which those are, because in the first block a side
  /// input may well be the deeper one.
  [[nodiscard]] std::vector<Id> depth_first() const {
    FlatMap<uint64_t, std::vector<int64_t>> votes;
    for (Id operation = 0; operation < count_; ++operation) {
      const size_t slots = flow_.operations[operation].operands.size();
      if (slots < 2) continue;
      std::vector<int64_t>& sums = votes[around_.kind[operation]];
      sums.resize(std::max(sums.size(), slots));
      for (size_t slot = 0; slot < slots; ++slot) sums[slot] += depth(operand(operation, slot));
    }
    std::vector<std::vector<size_t>> needs(count_);
    std::vector<size_t> slots;
    for (Id operation = 0; operation < count_; ++operation) {
      slots.resize(flow_.operations[operation].operands.size());
      std::iota(slots.begin(), slots.end(), 0);
      if (slots.size() >= 2) {
        const std::vector<int64_t>& sums = votes.at(around_.kind[operation]);
        std::ranges::sort(slots, {}, [&](size_t slot) { return std::pair(-sums[slot], slot); });
      }
      for (const size_t slot : slots) add_producer(needs[operation], operand(operation, slot));
    }
    std::vector<Id> outputs = flow_.outputs;
    sort_greatest_first(outputs, [&](Id value) { return depth(value); });
    std::vector<size_t> roots;
    for (const Id output : outputs) add_producer(roots, output);
    const std::vector<size_t> order = dependency_order(needs, roots).order;
    return {order.begin(), order.end()};
  }

  void add_producer(std::vector<size_t>& list, Id value) const {
    if (flow_.producer(value) != no_id) list.push_back(flow_.producer(value));
  }

  /// Where the chain that starts at `user` meets a value from somewhere else than `source`, or no_id.
  [[nodiscard]] Id join_after(Id source, Id user) const {
    for (int step = 0; step < max_steps_to_join; ++step) {
      const Dataflow::Operation& operation = flow_.operations[user];
      // One Concat that reads every output of a Split is no set of branches, and would be scanned once for each.
      if (operation.operands.size() > max_join_operands) break;
      const auto from_elsewhere = [&](Id value) {
        return flow_.anchored_producer(value) != no_id && flow_.producer(value) != source;
      };
      if (std::ranges::any_of(operation.operands, from_elsewhere)) return user;
      if (operation.results.size() != 1 || operation.results.front() == no_id) break;
      if (flow_.values[operation.results.front()].users.size() != 1) break;
      source = std::exchange(user, flow_.values[operation.results.front()].users.front());
    }
    return no_id;
  }

  /// Whether like branches each take something from the operation part of the way along, as experts do from a router.
  [[nodiscard]] bool feeds_parallel_branches(Id operation) const {
    std::vector<std::pair<uint64_t, Id>> joins;
    for_each_user(operation, [&](Id user) {
      if (const Id join = join_after(operation, user); join != no_id) joins.emplace_back(around_.wide_kind[join], join);
    });
    std::ranges::sort(joins);
    joins.erase(std::ranges::unique(joins).begin(), joins.end());
    for (size_t last = min_parallel_branches - 1; last < joins.size(); ++last) {
      if (joins[last].first == joins[last + 1 - min_parallel_branches].first) return true;
    }
    return false;
  }

  /// An operation ranks at least as high as its users, higher if branches share it, and far higher if layers do.
  [[nodiscard]] std::vector<int64_t> sharing_ranks() const {
    std::vector<int64_t> ranks(count_);
    for (Id operation = count_; operation-- > 0;) {
      for_each_user(operation, [&](Id user) { ranks[operation] = std::max(ranks[operation], ranks[user]); });
      const auto is_shared = [&](Id value) { return value != no_id && around_.shared[value]; };
      if (std::ranges::any_of(flow_.operations[operation].results, is_shared)) {
        ranks[operation] += count_;
      } else if (!flow_.operations[operation].floating && feeds_parallel_branches(operation)) {
        ++ranks[operation];
      }
    }
    return ranks;
  }

  /// The producer of an operand that comes last, unless blocks share that operand.
  [[nodiscard]] Id latest_producer(Id operation) const {
    Id latest = no_id;
    for (const Id value : flow_.operations[operation].operands) {
      const Id producer = flow_.anchored_producer(value);
      if (producer == no_id || around_.shared[value]) continue;
      if (latest == no_id || positions_[producer] > positions_[latest]) latest = producer;
    }
    return latest;
  }

  /// A tap leads from each block to an output or to the end of the model, as a cache's new state does. The depth-first
  /// order reaches it late: only after the next block has made the operand of its own tap.
  [[nodiscard]] std::vector<bool> find_taps(const std::vector<Id>& order) const {
    struct Tally {
      int members = 0;
      int late = 0;
      std::vector<int> source_positions;
    };
    FlatMap<uint64_t, size_t> numbers;
    std::deque<Tally> tallies;
    std::vector<Tally*> tally_of(count_);
    for (const Id operation : order) {
      const auto [number, added] = numbers.try_emplace(around_.kind[operation], tallies.size());
      Tally& tally = added ? tallies.emplace_back() : tallies[number->second];
      tally_of[operation] = &tally;
      ++tally.members;
      if (const Id source = latest_producer(operation); source != no_id)
        tally.source_positions.push_back(positions_[source]);
    }
    for (Tally& tally : tallies) std::ranges::sort(tally.source_positions);
    for (const Id operation : order) {
      const Id source = latest_producer(operation);
      if (source == no_id) continue;
      Tally& tally = *tally_of[operation];
      const auto next = std::ranges::upper_bound(tally.source_positions, positions_[source]);
      if (next != tally.source_positions.end() && *next < positions_[operation]) ++tally.late;
    }
    std::vector<bool> taps(count_);
    for (const Id operation : order) {
      const Id source = latest_producer(operation);
      const Tally& tally = *tally_of[operation];
      if (source == no_id || tally.members < 2) continue;
      int readers = 0;
      if (taps[source]) for_each_user(source, [&](Id /*user*/) { ++readers; });
      // A kind can occur a few times in each block. A tap on far fewer blocks would only set those apart.
      const bool in_most_blocks = 3 * tally.members >= tally_of[source]->members;
      taps[operation] = in_most_blocks && (readers == 1 || 2 * tally.late >= tally.members);
    }
    return taps;
  }

  /// `order`, with each tap moved up to where its operands are ready.
  [[nodiscard]] std::vector<Id> with_early_taps(const std::vector<Id>& order, const std::vector<bool>& taps) const {
    std::vector<int> waiting(count_);
    for (Id operation = 0; operation < count_; ++operation) for_each_user(operation, [&](Id user) { ++waiting[user]; });
    using Entry = std::tuple<bool, int, Id>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
    const auto offer = [&](Id operation) {
      ready.emplace(!taps[operation] && !flow_.operations[operation].floating, positions_[operation], operation);
    };
    for (Id operation = 0; operation < count_; ++operation) {
      if (waiting[operation] == 0) offer(operation);
    }
    std::vector<Id> result;
    result.reserve(order.size());
    while (!ready.empty()) {
      const Id operation = std::get<2>(ready.top());
      ready.pop();
      if (!flow_.operations[operation].floating) result.push_back(operation);
      for_each_user(operation, [&](Id user) {
        if (--waiting[user] == 0) offer(user);
      });
    }
    return result;
  }

  const Dataflow& flow_;
  const Neighborhoods& around_;
  Id count_;
  std::vector<int> depths_;
  std::vector<int> positions_;
};

}  // namespace

std::vector<Id> canonical_order(const Dataflow& flow, const Neighborhoods& neighborhoods) {
  return Orderer(flow, neighborhoods).order();
}

}  // namespace onnxc::frontend
