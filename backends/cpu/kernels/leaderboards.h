#pragma once

#include "backends/kernel/buffer_elements.h"

// The positions of the few lowest keys along an axis of a node's operand, for ArgReduce and for a small TopK.

namespace onnxc::backends::cpu {

struct Ranking {
  int64_t axis = 0;
  int64_t places = 1;
  /// Whether a tie goes to the later element. Only for one place.
  bool prefers_last = false;
  /// As kernel::order_key.
  std::function<kernel::Value(const kernel::Value& elements)> key_of;
  /// A last axis up to this long is searched across rows.
  int64_t longest_short_row = 0;
};

/// For each lane, the lowest keys so far in order, and the steps that brought them.
class Leaderboard {
 public:
  Leaderboard(kernel::Frame& frame, const Ranking& ranking, int64_t lanes);

  /// Offers `elements_at(step)` for the steps from `begin` to `end`. The first step of all must be 0.
  void offer(const kernel::Value& begin, const kernel::Value& end,
             const std::function<kernel::Value(const kernel::Value&)>& elements_at) const;
  void offer(const kernel::Value& elements, const kernel::Value& step, bool may_have_room = false) const;

  [[nodiscard]] kernel::Value keys(int64_t place) const { return keys_[place].get(); }
  /// As i32.
  [[nodiscard]] kernel::Value steps(int64_t place) const { return steps_[place].get(); }

  /// Each array takes a vector for each place.
  void save(const kernel::Elements& keys, const kernel::Elements& steps) const;
  void restore(const kernel::Elements& keys, const kernel::Elements& steps) const;

 private:
  kernel::Builder& builder_;
  const Ranking& ranking_;
  int64_t lanes_;
  std::vector<kernel::Variable> keys_;
  std::vector<kernel::Variable> steps_;
};

/// Writes the kernel, with a line of the operand in each lane. Long rows are left to `search_long_rows`, whose argument
/// is 1 in the runs that take it, and else 0. It must add its tasks to those of the launch.
void generate_leaderboards(kernel::Frame& frame, int64_t lanes, const Ranking& ranking,
                           const std::function<void(const Dim& used)>& search_long_rows);

}  // namespace onnxc::backends::cpu
