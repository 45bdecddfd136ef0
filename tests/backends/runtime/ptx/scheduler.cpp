// Lanes that branch apart become groups with their own positions. The group that is furthest behind runs first, and
// groups merge where they meet. One that needs other lanes for its instruction waits until they have come.

#include <algorithm>

#include "tests/backends/runtime/ptx/machine.h"

namespace onnxc::ptx {
namespace {

using Flow = Instruction::Flow;
using Index = std::array<uint32_t, 3>;

Index unflatten(uint64_t flat, const Index& sizes) {
  return {static_cast<uint32_t>(flat % sizes[0]), static_cast<uint32_t>(flat / sizes[0] % sizes[1]),
          static_cast<uint32_t>(flat / sizes[0] / sizes[1])};
}

uint64_t volume(const Index& sizes) { return uint64_t{sizes[0]} * sizes[1] * sizes[2]; }

uint64_t special_value(std::string_view name, const Grid& grid, uint64_t block, uint32_t thread) {
  if (name == "%laneid") return thread % warp_size;
  const size_t axis = name.back() - 'x';
  const std::string_view vector = axis < 3 ? name.substr(0, name.size() - 1) : "";
  if (vector == "%tid.") return unflatten(thread, grid.threads)[axis];
  if (vector == "%ntid.") return grid.threads[axis];
  if (vector == "%ctaid.") return unflatten(block, grid.blocks)[axis];
  if (vector == "%nctaid.") return grid.blocks[axis];
  throw Fault("unknown register " + std::string(name));
}

class WarpRunner {
 public:
  WarpRunner(const Kernel& kernel, Block& block, uint32_t first_thread) : kernel_(kernel), warp_{block, first_thread} {
    Lanes poisoned;
    poisoned.fill(~uint64_t{0});
    warp_.registers.assign(kernel.register_count, poisoned);
    for (const auto& [value, index] : kernel.constants) warp_[index].fill(value);
  }

  void start(const Grid& grid, uint64_t block) {
    for (const auto& [name, index] : kernel_.special_registers) {
      for (uint32_t lane = 0; lane < warp_size; ++lane)
        warp_[index][lane] = special_value(name, grid, block, warp_.first_thread + lane);
    }
    warp_.local.assign(warp_size * ((kernel_.local_bytes + 15) / 16 * 16), poison);
    for (auto& copies : warp_.copies) copies.clear();
    alive_ = all_lanes >> (warp_size - std::min<uint64_t>(warp_size, volume(grid.threads) - warp_.first_thread));
    present_ = alive_;
    groups_ = {{0, alive_}};
  }

  /// Returns the barrier that it has reached, or null once it has ended.
  const Instruction* run() {
    try {
      while (!groups_.empty()) {
        const auto ready = std::ranges::find_if(groups_, [&](const Group& group) { return !must_wait(group); });
        if (ready == groups_.end()) {
          position_ = groups_.front().position;
          throw Fault("a divergent barrier or warp instruction, which only some lanes reach");
        }
        const Group group = *ready;
        const auto later = groups_.erase(ready);
        if (const Instruction* barrier = follow(group, later == groups_.end() ? SIZE_MAX : later->position))
          return barrier;
      }
    } catch (const Fault& fault) {
      throw Fault("thread " + std::to_string(warp_.first_thread + warp_.lane) + ", `" +
                  std::string(kernel_.code[position_].text) + "`: " + fault.what());
    }
    return nullptr;
  }

  void leave(const Instruction& barrier) {
    if (barrier.afterwards) barrier.afterwards(warp_, present_);
  }

 private:
  struct Group {
    size_t position;
    Mask lanes;
  };

  [[nodiscard]] bool must_wait(const Group& group) const {
    const Instruction& instruction = kernel_.code[group.position];
    if (instruction.flow == Flow::barrier) return group.lanes != present_;
    if (instruction.flow == Flow::whole_warp) return group.lanes != all_lanes;
    if (instruction.flow != Flow::among_members) return false;
    Mask needed = 0;
    for_lanes(guarded(instruction, group.lanes),
              [&](uint32_t lane) { needed |= warp_.registers[instruction.members][lane]; });
    return (needed & alive_ & ~group.lanes) != 0;
  }

  [[nodiscard]] Mask guarded(const Instruction& instruction, Mask lanes) const {
    if (!instruction.guard) return lanes;
    const Lanes& guard = warp_.registers[instruction.guard.value()];
    Mask set = 0;
    for (uint32_t lane = 0; lane < warp_size; ++lane) set |= (guard[lane] & 1) << lane;
    return lanes & (instruction.guard_is_negated ? ~set : set);
  }

  void park(size_t position, Mask lanes) {
    if (lanes == 0) return;
    const auto place = std::ranges::lower_bound(groups_, position, {}, &Group::position);
    if (place != groups_.end() && place->position == position) {
      place->lanes |= lanes;
    } else {
      groups_.insert(place, {position, lanes});
    }
  }

  /// Up to a jump, a wait or `limit`.
  const Instruction* follow(Group group, size_t limit) {
    for (position_ = group.position; position_ < limit; ++position_) {
      const Instruction& instruction = kernel_.code[position_];
      const Mask active = guarded(instruction, group.lanes);
      if (instruction.flow == Flow::next) {
        if (active != 0) instruction.action(warp_, active);
        continue;
      }
      if (must_wait({position_, group.lanes})) break;
      if (active == 0) continue;
      if (instruction.flow == Flow::branch || instruction.flow == Flow::exit) {
        park(position_ + 1, group.lanes & ~active);
        if (instruction.flow == Flow::branch) park(instruction.target, active);
        if (instruction.flow == Flow::exit) alive_ &= ~active;
        return nullptr;
      }
      if (instruction.flow != Flow::among_members && active != group.lanes) throw Fault("a divergent guard");
      instruction.action(warp_, active);
      if (instruction.flow == Flow::barrier) {
        park(position_ + 1, group.lanes);
        return &instruction;
      }
    }
    park(position_, group.lanes);
    return nullptr;
  }

  const Kernel& kernel_;
  Warp warp_;
  /// By position.
  std::vector<Group> groups_;
  Mask present_ = 0;
  Mask alive_ = 0;
  size_t position_ = 0;
};

void run_block(std::deque<WarpRunner>& warps, Block& block) {
  for (;;) {
    const Instruction* barrier = warps.front().run();
    for (size_t k = 1; k < warps.size(); ++k) {
      if (warps[k].run() != barrier)
        throw Fault("a divergent barrier: warps 0 and " + std::to_string(k) + " do not meet");
    }
    if (barrier == nullptr) return;
    block.order.barrier();
    for (WarpRunner& warp : warps) warp.leave(*barrier);
    block.votes = {};
  }
}

}  // namespace

void run(Kernel& kernel, const Grid& grid, std::span<const int64_t> arguments, Memory& memory) {
  std::vector<std::byte> shared(kernel.dynamic_shared_start + grid.shared_bytes);
  std::vector<int64_t> parameters(arguments.begin(), arguments.end());
  Block block{
      memory, Order(memory.clock), {0, shared}, {0, kernel.tables}, {0, std::as_writable_bytes(std::span(parameters))}};
  block.order.set_private(block.shared);
  std::deque<WarpRunner> warps;
  for (uint32_t thread = 0; thread < volume(grid.threads); thread += warp_size)
    warps.emplace_back(kernel, block, thread);
  for (uint64_t index = 0; index < volume(grid.blocks); ++index) {
    std::ranges::fill(shared, poison);
    block.order.start_block();
    try {
      for (WarpRunner& warp : warps) warp.start(grid, index);
      run_block(warps, block);
    } catch (const Fault& fault) {
      throw Fault("block " + std::to_string(index) + ", " + fault.what());
    }
  }
}

}  // namespace onnxc::ptx
