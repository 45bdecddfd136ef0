#pragma once

#include <bit>
#include <deque>
#include <functional>
#include <optional>

#include "tests/backends/runtime/ptx/executor.h"

// A decoded kernel, and the state that it runs on.

namespace onnxc::ptx {

inline constexpr uint32_t warp_size = 32;
/// A bit for each lane.
using Mask = uint32_t;
inline constexpr Mask all_lanes = ~Mask{0};

/// Constants and special registers are registers too. Bits above a value's width are arbitrary.
using Register = uint32_t;
using Lanes = std::array<uint64_t, warp_size>;

struct Type {
  enum class Kind : uint8_t { bits, signed_integer, unsigned_integer, floating, brain_floating };
  Kind kind = Kind::bits;
  int bits = 0;
  /// 2 for f16x2 and bf16x2.
  int count = 1;

  static std::optional<Type> named(std::string_view name);
  [[nodiscard]] int bytes() const { return (bits * count + 7) / 8; }
  [[nodiscard]] bool is_float() const { return kind >= Kind::floating; }
  [[nodiscard]] bool is_signed() const { return kind == Kind::signed_integer; }
  /// An integer of this type, in 64 bits.
  [[nodiscard]] uint64_t extend(uint64_t value) const {
    const int spare = 64 - bits * count;
    return is_signed() ? static_cast<int64_t>(value << spare) >> spare : value << spare >> spare;
  }
};

/// `table` has a module's constants. A generic address holds its space in its top byte, which is 0 for global memory.
enum class Space : uint8_t { global, shared = 0x71, local, table, parameter, generic };
inline constexpr int space_shift = 56;
inline uint64_t window_of(Space space) { return static_cast<uint64_t>(space) << space_shift; }

/// What the threads of a launch share, as the present block sees it.
struct Block {
  Memory& memory;
  Order order;
  Region shared;
  Region tables;
  Region parameters;
  Region* last_global = nullptr;
  /// Of the threads at a barrier that reduces, how many gave false and how many true.
  std::array<uint32_t, 2> votes{};
};

struct AsyncCopy {
  uint64_t target;
  uint64_t bytes;
  std::array<std::byte, 16> data;
  /// The number of its thread's groups that were committed before it.
  int64_t group;
};

struct Warp {
  Block& block;
  uint32_t first_thread;
  std::vector<Lanes> registers;
  /// Each lane has an equal part.
  std::vector<std::byte> local;
  std::array<std::deque<AsyncCopy>, warp_size> copies;
  std::array<int64_t, warp_size> committed_groups{};
  std::array<bool, warp_size> carries{};
  /// That of the last access, to name in a fault.
  uint32_t lane = 0;

  Lanes& operator[](Register index) { return registers[index]; }
  /// Checks an access by one lane, and gives its place.
  std::byte* access(uint32_t by, Space space, uint64_t address, uint64_t bytes, bool writes,
                    Access::Kind kind = Access::plain);
};

using Action = std::function<void(Warp&, Mask)>;

struct Instruction {
  enum class Flow : uint8_t {
    next,
    branch,
    exit,
    barrier,
    /// It waits for those of `members` that have not exited.
    among_members,
    /// All 32 lanes must take it together.
    whole_warp,
  };
  Flow flow = Flow::next;
  Action action;
  /// Of a barrier, once all have come.
  Action afterwards;
  std::optional<Register> guard;
  bool guard_is_negated = false;
  Register members = 0;
  size_t target = 0;
  std::string_view text;
};

struct Kernel {
  Signature signature;
  std::vector<Instruction> code;
  Register register_count = 0;
  std::map<uint64_t, Register> constants;
  std::map<std::string, Register> special_registers;
  std::vector<std::byte> tables;
  int64_t local_bytes = 0;
  int64_t dynamic_shared_start = 0;
};

void run(Kernel& kernel, const Grid& grid, std::span<const int64_t> arguments, Memory& memory);

template <class Body>
void for_lanes(Mask mask, const Body& body) {
  for (; mask != 0; mask &= mask - 1) body(static_cast<uint32_t>(std::countr_zero(mask)));
}

// Floats of any type. Rounding follows the floating-point environment.

double float_value(Type type, uint64_t bits);
uint64_t float_bits(Type type, double value);

}  // namespace onnxc::ptx
