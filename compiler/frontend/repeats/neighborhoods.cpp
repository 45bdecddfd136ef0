#include "compiler/frontend/repeats/neighborhoods.h"

#include <algorithm>

#include "compiler/support/hash.h"

namespace onnxc::frontend {
namespace {

/// These bound the work for one value: how many of its readers are compared, and how far their paths are followed.
constexpr size_t max_compared_users = 6;
constexpr int max_block_depth = 2000;
constexpr int max_matched_steps = 64;
/// Paths that agree for fewer steps are alike by chance, as the two products with x in a spelled-out GELU are.
constexpr int min_matched_steps = 3;

std::vector<uint64_t> hash_with_producers(const Dataflow& flow, const std::vector<uint64_t>& producer_hashes) {
  std::vector<uint64_t> hashes;
  hashes.reserve(flow.operations.size());
  for (const Dataflow::Operation& operation : flow.operations) {
    uint64_t operands = 0;
    for (const Id operand : operation.operands) {
      const Id producer = flow.anchored_producer(operand);
      const uint64_t hash = producer == no_id ? 0 : producer_hashes[producer];
      operands = operation.commutative ? operands + hash : hash_combine(operands, hash);
    }
    hashes.push_back(hash_combine(operation.hash, operands));
  }
  return hashes;
}

/// The longest path from each operation to an output, through operations that do not float.
class Paths {
 public:
  Paths(const Dataflow& flow, const std::vector<uint64_t>& wide_kind)
      : flow_(flow), wide_kind_(wide_kind), steps_(flow.operations.size()) {
    for (Id user = static_cast<Id>(steps_.size()); user-- > 0;) {
      const Dataflow::Operation& operation = flow.operations[user];
      if (operation.floating) continue;
      for (size_t slot = 0; slot < operation.operands.size(); ++slot) {
        const Id producer = flow.anchored_producer(operation.operands[slot]);
        if (producer == no_id) continue;
        const Step step{steps_[user].height + 1, hash_combine(operation.hash, operation.commutative ? 0 : slot), user};
        Step& best = steps_[producer];
        if (std::pair(step.height, step.hash) > std::pair(best.height, best.hash)) best = step;
      }
    }
  }

  /// Whether two of `users` stand at the same place in different instances of a block.
  [[nodiscard]] bool span_blocks(std::vector<Id> users) const {
    std::erase_if(users, [&](Id user) { return flow_.operations[user].floating; });
    const auto place = [&](Id user) { return std::pair(-steps_[user].height, wide_kind_[user]); };
    std::ranges::sort(users, {}, place);
    users.erase(std::ranges::unique(users, {}, place).begin(), users.end());
    users.resize(std::min(users.size(), max_compared_users));
    for (size_t i = 0; i < users.size(); ++i) {
      for (size_t j = i + 1; j < users.size(); ++j) {
        if (is_shifted_copy(users[i], users[j])) return true;
      }
    }
    return false;
  }

 private:
  struct Step {
    int height = 0;
    uint64_t hash = 0;
    Id next = no_id;
  };

  [[nodiscard]] int matched_steps(Id first, Id second) const {
    int count = 0;
    for (; count < max_matched_steps && steps_[second].next != no_id; ++count) {
      if (steps_[first].hash != steps_[second].hash) break;
      first = steps_[first].next;
      second = steps_[second].next;
    }
    return count;
  }

  [[nodiscard]] Id advance(Id operation, int count) const {
    for (; count > 0; --count) operation = steps_[operation].next;
    return operation;
  }

  /// Whether `late`'s path joins `early`'s further down, and looks the same until it does. The paths from the Q and K
  /// projections also start alike, but part before they join.
  [[nodiscard]] bool is_shifted_copy(Id early, Id late) const {
    const int shift = steps_[early].height - steps_[late].height;
    if (shift < 2 || shift > max_block_depth || flow_.operations[early].label != flow_.operations[late].label) {
      return false;
    }
    const int matched = matched_steps(early, late);
    const bool on_path = advance(early, shift) == late;
    if (matched < std::min(shift, min_matched_steps) && !(on_path && wide_kind_[early] == wide_kind_[late]))
      return false;
    return advance(early, shift + matched) == advance(late, matched);
  }

  const Dataflow& flow_;
  const std::vector<uint64_t>& wide_kind_;
  std::vector<Step> steps_;
};

}  // namespace

Neighborhoods::Neighborhoods(const Dataflow& flow) {
  std::vector<uint64_t> hashes;
  hashes.reserve(flow.operations.size());
  for (const Dataflow::Operation& operation : flow.operations) hashes.push_back(operation.hash);
  kind = hash_with_producers(flow, hashes);
  wide_kind = hash_with_producers(flow, kind);
  const Paths paths(flow, wide_kind);
  for (const Dataflow::Value& value : flow.values) {
    shared.push_back(value.constant == nullptr && value.users.size() > 1 && paths.span_blocks(value.users));
  }
}

}  // namespace onnxc::frontend
