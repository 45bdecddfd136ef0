#pragma once

#include "backends/runtime/device/cuda_commands.h"

namespace onnxc::runtime::cuda {

/// The lists of commands that a queue has seen lately, and their CUDA graphs.
///
/// A list gets a graph when it resembles an earlier one: it has the same commands, on grids of about the same size.
/// Commands whose values are the same in both are fixed in the graph. The others are adjustable: their kernels read how
/// a run's values differ from a table in the device's memory, which the graph's first node uploads, and they get spare
/// blocks, which end at once. So one graph serves all the steps in which a KV cache grows.
class GraphCache {
 public:
  GraphCache(const Api& api, CommandWriter& writer) : api_(api), writer_(writer) {}

  void start_list() { candidates_ = (1U << remembered_lists) - 1; }

  /// Takes the last command of a list in the making. False once no earlier list starts like it.
  bool may_resemble(const CommandList& list) {
    const int64_t k = list.commands.size() - 1;
    const int64_t first = list.values.size() - list.commands[k].value_count;
    for_candidates([&](Seen& seen) {
      if (k < seen.list.commands.size() && seen.list.commands[k] == list.commands[k]) {
        const int64_t grid = max(seen.grids[k], seen.list.values[first]);
        if (list.values[first] <= roomy(grid) && !is_wasteful(grid, list.values[first])) return;
      }
      candidates_ &= ~(1U << (&seen - seen_));
    });
    return candidates_ != 0;
  }

  /// Remembers a whole list. Gives a graph for it, which must be launched before the next call, or null.
  Executable find(const CommandList& list, Stream stream) {
    ++clock_;
    savings_ = min(savings_ + 1, remembered_lists * lists_per_graph);
    Seen* fitting = nullptr;
    Seen* similar = nullptr;
    for_candidates([&](Seen& seen) {
      if (seen.list.commands.size() != list.commands.size()) return;
      if (similar == nullptr || seen.last_use > similar->last_use) similar = &seen;
      if (seen.graph != nullptr && (fitting == nullptr || seen.words < fitting->words) && fits(seen, list))
        fitting = &seen;
    });
    if (fitting == nullptr) {
      fitting = remember(list, similar, false);
    } else if (fitting->words > 0 && has_settled(*fitting, list)) {
      fitting = remember(list, fitting, true);
    }
    if (fitting == nullptr) return nullptr;
    fitting->last_use = clock_;
    return fitting->graph != nullptr && write_changes(*fitting, list, stream) ? fitting->graph : nullptr;
  }

  /// The stream has been waited for.
  void note_wait() { table_is_in_use_ = false; }

  /// After a wait.
  void release() {
    for (Seen& seen : seen_) forget(seen);
    if (pinned_table_ != nullptr) api_.cuMemFreeHost(pinned_table_);
    if (device_table_ != nullptr) api_.cuMemFree_v2(device_table_);
  }

 private:
  static constexpr int64_t remembered_lists = 16;
  /// Making a graph takes a few times as long as launching its kernels, so shapes that never settle must not make many.
  static constexpr int64_t lists_per_graph = 16;
  /// Spare blocks cost next to nothing while each has a multiprocessor to itself. An A100 has 108.
  static constexpr int64_t free_blocks = 128;
  /// Eight values for each command of the longest list.
  static constexpr int64_t table_bytes = 256 << 10;

  struct Seen {
    CommandList list;
    /// For each command, the blocks that the graph launches if it is adjustable, and else 0.
    device::List<int64_t> grids;
    /// Of the table.
    int64_t words = 0;
    Executable graph = nullptr;
    int64_t last_use = 0;
    /// Of the values of its last use, and how often in a row they came before.
    uint64_t digest = 0;
    int64_t repeats = 0;
  };

  /// Doubling keeps the number of graphs logarithmic in the length of a cache.
  static int64_t roomy(int64_t blocks) { return min<int64_t>(max(2 * blocks, free_blocks), INT32_MAX); }
  static bool is_wasteful(int64_t grid, int64_t blocks) { return grid > 2 * roomy(blocks); }

  static bool same(const CommandList& a, const CommandList& b, int64_t first, int64_t end) {
    return memcmp(&a.values[first], &b.values[first], (end - first) * sizeof(int64_t)) == 0;
  }

  template <class Visit>
  void for_candidates(const Visit& visit) {
    for (uint32_t left = candidates_; left != 0; left &= left - 1) visit(seen_[__builtin_ctz(left)]);
  }

  static bool fits(const Seen& seen, const CommandList& list) {
    return list.all_of([&](int64_t k, int64_t first) {
      return seen.grids[k] != 0 ? list.values[first] <= seen.grids[k]
                                : same(seen.list, list, first, first + list.commands[k].value_count);
    });
  }

  /// Whether an adjustable graph has had the same values for long enough that a fixed one, which is faster, pays.
  bool has_settled(Seen& seen, const CommandList& list) const {
    uint64_t digest = 0;
    for (const int64_t value : list.values) digest = digest * 31 + value;
    seen.repeats = digest == seen.digest ? seen.repeats + 1 : 0;
    seen.digest = digest;
    return seen.repeats >= lists_per_graph && savings_ >= lists_per_graph;
  }

  /// Sets `planned_` to the grids of a graph for `list`, from what has changed since `similar`.
  void plan_grids(const CommandList& list, const Seen& similar) {
    // Offsets in the arena move only every few steps. A graph that has missed one such change would miss others.
    const bool adjusts_all = similar.words > 0 && !list.all_of([&](int64_t k, int64_t first) {
      return similar.grids[k] != 0 || same(similar.list, list, first, first + list.commands[k].value_count);
    });
    // A transfer that grows will push the later ones along in the pinned memory.
    bool transfer_grows = false;
    list.all_of([&](int64_t k, int64_t first) {
      const int64_t blocks = list.values[first];
      const int64_t scalars = first + 1 + list.commands[k].address_count;
      const int64_t before = similar.list.values[first];
      const bool grows = similar.grids[k] > before || blocks != before ||
                         !same(similar.list, list, scalars, first + list.commands[k].value_count);
      const bool is_transfer = list.commands[k].kind != Command::Kind::launch;
      const bool may_move = (adjusts_all || (is_transfer && transfer_grows)) && list.commands[k].function != nullptr;
      const bool moves = may_move || similar.grids[k] != 0 || !same(similar.list, list, first, scalars);
      transfer_grows = transfer_grows || (is_transfer && grows);
      planned_[k] = grows ? roomy(blocks) : moves ? blocks : 0;
      return true;
    });
  }

  /// Null if there is no memory.
  Seen* remember(const CommandList& list, Seen* similar, bool is_fixed) {
    const bool wants_graph = similar != nullptr && savings_ >= lists_per_graph;
    planned_.clear();
    if (planned_.extend(list.commands.size()) == nullptr) return nullptr;
    memset(planned_.begin(), 0, planned_.bytes());
    if (wants_graph && !is_fixed) plan_grids(list, *similar);
    // A graph that has been outgrown stays, for the next short sequence.
    Seen* place = similar != nullptr && similar->graph == nullptr ? similar : least_recently_used();
    forget(*place);
    if (!place->list.commands.assign(list.commands) || !place->list.values.assign(list.values) ||
        !place->grids.assign(planned_)) {
      forget(*place);
      return nullptr;
    }
    if (!wants_graph) return place;
    savings_ -= lists_per_graph;
    place->graph = make_graph(*place);
    return place;
  }

  Seen* least_recently_used() {
    Seen* oldest = seen_;
    for (Seen& seen : seen_) oldest = seen.last_use < oldest->last_use ? &seen : oldest;
    return oldest;
  }

  bool allocate_tables() {
    char* made = nullptr;
    if (pinned_table_ == nullptr && api_.cuMemAllocHost_v2(&made, table_bytes) == success) pinned_table_ = made;
    if (device_table_ == nullptr && api_.cuMemAlloc_v2(&made, table_bytes) == success) device_table_ = made;
    return pinned_table_ != nullptr && device_table_ != nullptr;
  }

  /// Null if it cannot be made.
  Executable make_graph(Seen& seen) {
    const CommandList& list = seen.list;
    const bool has_kernels = list.all_of([&](int64_t k, int64_t) {
      seen.words += seen.grids[k] != 0 ? list.commands[k].value_count : 0;
      return seen.grids[k] == 0 || list.commands[k].function != nullptr;
    });
    const int64_t bytes = seen.words * word_bytes;
    if (!has_kernels || bytes > table_bytes || (bytes > 0 && !allocate_tables())) return nullptr;
    CommandWriter::Chain chain;
    if (api_.cuGraphCreate(&chain.graph, 0) != success) return nullptr;
    if (bytes > 0) writer_.append_copy(chain, Command::Kind::upload, device_table_, pinned_table_, bytes);
    const char* changes = device_table_;
    list.all_of([&](int64_t k, int64_t first) {
      if (seen.grids[k] == 0) {
        writer_.append(chain, list.commands[k], &list.values[first]);
      } else {
        writer_.append_kernel(chain, list.commands[k], &list.values[first], seen.grids[k], changes);
        changes += list.commands[k].value_count * word_bytes;
      }
      return chain.result == success;
    });
    Executable executable = nullptr;
    if (chain.result == success) chain.result = api_.cuGraphInstantiateWithFlags(&executable, chain.graph, 0);
    api_.cuGraphDestroy(chain.graph);
    return chain.result == success ? executable : nullptr;
  }

  bool write_changes(const Seen& seen, const CommandList& list, Stream stream) {
    if (seen.words == 0) return true;
    // The graph before this one may not have uploaded its table yet. That is so in the parts of a long loop.
    if (table_is_in_use_ && api_.cuStreamSynchronize(stream) != success) return false;
    table_is_in_use_ = true;
    auto* word = reinterpret_cast<uint64_t*>(pinned_table_);
    return list.all_of([&](int64_t k, int64_t first) {
      if (seen.grids[k] == 0) return true;
      *word++ = list.values[first];
      for (int64_t at = first + 1; at < first + list.commands[k].value_count; ++at) {
        *word++ = static_cast<uint64_t>(list.values[at]) - static_cast<uint64_t>(seen.list.values[at]);
      }
      return true;
    });
  }

  /// The driver frees a graph that is still running once it ends.
  void forget(Seen& seen) const {
    if (seen.graph != nullptr) api_.cuGraphExecDestroy(seen.graph);
    seen.graph = nullptr;
    seen.words = 0;
    seen.repeats = 0;
    seen.list.clear();
  }

  static constexpr int64_t word_bytes = sizeof(int64_t);

  const Api& api_;
  CommandWriter& writer_;
  Seen seen_[remembered_lists];
  /// A bit for each of those that the list in the making may still resemble.
  uint32_t candidates_ = 0;
  int64_t clock_ = 0;
  /// Each list adds one, and each new graph takes `lists_per_graph`.
  int64_t savings_ = remembered_lists * lists_per_graph;
  device::List<int64_t> planned_;
  char* pinned_table_ = nullptr;
  char* device_table_ = nullptr;
  bool table_is_in_use_ = false;
};

}  // namespace onnxc::runtime::cuda
