#include "tests/backends/runtime/ptx/memory.h"

#include <algorithm>

namespace onnxc::ptx {
namespace {

/// Histories take six times the memory, so a larger region, which holds weights, gets them only once it is written.
constexpr size_t most_bytes_always_watched = 1 << 20;

}  // namespace

void Memory::add(uint64_t address, std::span<std::byte> data) {
  if (!data.empty() && data.size() > regions_[address].data.size()) regions_[address] = {address, data};
}

Region* Memory::find(uint64_t address, uint64_t bytes) {
  const auto found = regions_.lower_bound(address);
  return found != regions_.end() && found->second.holds(address, bytes) ? &found->second : nullptr;
}

void Order::start_block() {
  block_start_ = ++clock_;
  observed_.clear();
  acquired_.clear();
}

void Order::fence() {
  fence_ = ++clock_;
  acquired_.insert(acquired_.end(), observed_.begin(), observed_.end());
  observed_.clear();
}

void Order::publish(uint64_t address) {
  if (fence_ > block_start_) published_[address].push_back({block_start_, fence_});
}

void Order::observe(uint64_t address) {
  if (const auto found = published_.find(address); found != published_.end()) {
    observed_.insert(observed_.end(), found->second.begin(), found->second.end());
  }
}

inline bool Order::precedes(Access earlier, uint32_t thread) const {
  if (earlier.time < block_start_) {
    return std::ranges::any_of(acquired_,
                               [&](Interval span) { return span.start <= earlier.time && earlier.time < span.end; });
  }
  return earlier.thread == thread || earlier.time < barrier_ ||
         (earlier.thread / 32 == thread / 32 && earlier.time < warp_barriers_[thread / 32]);
}

void Order::race(Access earlier, const char* what) const {
  throw Fault(std::string("a race with a ") + what + " by thread " + std::to_string(earlier.thread) +
              (earlier.time < block_start_ ? " of another block" : ""));
}

void Order::record(Region& region, uint64_t address, uint64_t bytes, uint32_t thread, bool writes, Access::Kind kind) {
  if (!region.histories) {
    if (!writes && region.data.size() > most_bytes_always_watched) return;
    region.histories.reset(static_cast<History*>(std::calloc(region.data.size() / 4 + 2, sizeof(History))));
  }
  const uint64_t start = &region == private_ ? block_start_ : launch_start_;
  const Access now{clock_, thread, bytes >= 4 ? 15 : ((1U << bytes) - 1) << address % 4, kind};
  const auto overlaps = [&](Access earlier) { return earlier.time >= start && (earlier.bytes & now.bytes) != 0; };
  const auto races = [&](Access earlier) {
    if (kind == Access::incoherent || earlier.kind == Access::incoherent) {
      // A thread may well overwrite what it has read, as one that works in place does.
      return !writes || earlier.time < block_start_ || earlier.thread != thread;
    }
    return (kind != Access::strong || earlier.kind != Access::strong) && !precedes(earlier, thread);
  };
  for (History& history : std::span(&region.histories[address / 4 - region.address / 4], (bytes + 3) / 4)) {
    if (overlaps(history.write)) {
      if (history.write.kind == Access::undelivered) throw Fault("a missing wait for the cp.async to this address");
      if (races(history.write)) race(history.write, "write");
    }
    if (writes) {
      for (const Access read : history.reads) {
        if (overlaps(read) && races(read)) race(read, "read");
      }
      history.write = now;
    } else {
      const Access first = history.reads[0];
      history.reads[first.time < start || precedes(first, thread) ? 0 : 1] = now;
    }
  }
}

void Order::deliver(Region& region, uint64_t address, uint64_t bytes) {
  for (History& history : std::span(&region.histories[address / 4 - region.address / 4], bytes / 4)) {
    history.write.time = clock_;
    history.write.kind = Access::plain;
  }
}

}  // namespace onnxc::ptx
