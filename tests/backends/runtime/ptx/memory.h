#pragma once

#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace onnxc::ptx {

struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// As floats of any width it is a NaN, and as integers -1.
inline constexpr std::byte poison{0xFF};

/// Who touched a word of memory, and when.
struct Access {
  enum Kind : uint8_t {
    plain,
    strong,       ///< Atomic, volatile or with a scope. Two of these never race.
    incoherent,   ///< `ld.global.nc`, which is only for memory that no thread of the launch writes.
    undelivered,  ///< The target of a `cp.async` that has not been waited for.
  };
  uint64_t time : 48;
  uint64_t thread : 10;
  /// A bit for each byte of the word.
  uint64_t bytes : 4;
  uint64_t kind : 2;
};

/// What is remembered of four bytes. Two readers are enough: one of them is not the thread that writes next.
struct History {
  Access write;
  Access reads[2];
};

struct Region {
  uint64_t address = 0;
  std::span<std::byte> data;
  /// Null until races are looked for.
  std::unique_ptr<History[], void (*)(void*)> histories{nullptr, std::free};

  [[nodiscard]] bool holds(uint64_t start, uint64_t bytes) const {
    return start >= address && bytes <= data.size() && start - address <= data.size() - bytes;
  }
};

/// The global memory that kernels may touch.
class Memory {
 public:
  void add(uint64_t address, std::span<std::byte> data);
  /// At its address on the host. Of several that start there, the longest counts.
  void add(std::span<std::byte> data) { add(reinterpret_cast<uint64_t>(data.data()), data); }
  void remove(uint64_t address) { regions_.erase(address); }
  /// Null unless one region holds all the bytes.
  Region* find(uint64_t address, uint64_t bytes);

  /// Advances with each launch, block, barrier and fence.
  uint64_t clock = 1;

 private:
  std::map<uint64_t, Region, std::greater<>> regions_;
};

/// Which earlier accesses of one launch happen before the present one. Two accesses to a byte race if neither happens
/// before the other, and one is a write.
///
/// Within a block, barriers give order. Between blocks, a fence and then a strong write publish what the block did
/// before the fence, to a block that makes a strong read of that address and then a fence.
class Order {
 public:
  explicit Order(uint64_t& clock) : clock_(clock), launch_start_(++clock) {}

  void start_block();
  void barrier() { barrier_ = ++clock_; }
  void warp_barrier(uint32_t warp) { warp_barriers_[warp] = ++clock_; }
  void fence();
  void publish(uint64_t address);
  void observe(uint64_t address);

  /// Checks an access that lies in the region, and records it.
  void record(Region& region, uint64_t address, uint64_t bytes, uint32_t thread, bool writes, Access::Kind kind);
  /// Turns an undelivered write into a plain one that happens now.
  void deliver(Region& region, uint64_t address, uint64_t bytes);
  /// What earlier blocks did to this region does not count.
  void set_private(const Region& shared_memory) { private_ = &shared_memory; }

 private:
  struct Interval {
    uint64_t start;
    uint64_t end;
  };

  [[nodiscard]] bool precedes(Access earlier, uint32_t thread) const;
  [[noreturn]] void race(Access earlier, const char* what) const;

  uint64_t& clock_;
  const uint64_t launch_start_;
  const Region* private_ = nullptr;
  uint64_t block_start_ = 0;
  uint64_t barrier_ = 0;
  uint64_t warp_barriers_[32] = {};
  uint64_t fence_ = 0;
  std::map<uint64_t, std::vector<Interval>> published_;
  std::vector<Interval> observed_;
  std::vector<Interval> acquired_;
};

}  // namespace onnxc::ptx
