#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The kernel IR: loops, vectors and buffers, with no notion of tensors. Builder makes it and back ends print it.

namespace onnxc::kernel {

enum class Base : uint8_t { none, i1, i8, i16, i32, i64, f32, f64, pointer };

int64_t bytes_of(Base base);
inline bool is_real(Base base) { return base == Base::f32 || base == Base::f64; }

struct Type {
  Base base = Base::none;
  int64_t lanes = 1;
  bool operator==(const Type&) const = default;
};

/// Arithmetic is on integers or on floats, as the type says. Integers wrap, and are signed unless the name says
/// otherwise. Floats follow IEEE 754 in every case.
// clang-format off
enum class Op : uint8_t {
  constant,  // In all lanes. `immediate` is the integer, or the bits of the double.
  iota, splat,
  add, sub, mul, div, rem, div_unsigned, rem_unsigned,
  mul_add,  // Rounds once where the hardware can.
  neg, abs, sqrt, floor, ceil, round,
  bit_and, bit_or, bit_xor, shift_left, shift_right, shift_right_unsigned,
  equal, not_equal, less, less_equal, less_unsigned, less_equal_unsigned,
  select,
  convert, convert_unsigned,  // A float outside the range of an integer gives any value.
  bitcast,  // Keeps the size, and on a CPU may change the number of lanes.
  widen_half,  // The f32 that the float16 bits in an i16 stand for. Only for targets that have an instruction for it.
  opaque,   // Its operand, a vector, in a form that the optimizer cannot see through. Only for CPUs.
  extract,  // The lanes from `immediate` on.
  join,     // Scalars into a vector.
  interleave,  // The lanes of two vectors in turn, from lane `immediate` of each.
  shuffle,  // Lane k is lane `picks[k]` of its two operands, laid end to end. Only for CPUs.
  permute,  // (f32 table, i32 places), with equal lanes: for each place, that lane of the table, modulo the lanes.
            // Only for targets that have an instruction for it.
  any,
  offset,           // (pointer, i64): moves by that many times `immediate` bytes.
  load, store,      // (pointer, [value], [mask]). With `immediate` set, a load is of memory that the kernel never writes.
  gather,           // (pointer, positions, [mask])
  prefetch,
  copy,             // (to, from, bytes)
  variable, read, write,
  loop,             // (begin, end, step). Its own value is the counter, and blocks[0] the body.
  repeat,           // Runs blocks[0], and blocks[1] and again while its operand, which blocks[0] defines, holds.
  branch,           // (condition): blocks[0], else blocks[1].
  call,             // Another routine, by `name`.
  call_library,     // A function of the C library, by `name`.
  call_intrinsic,   // An instruction of the CPU, by the `name` that LLVM has for it.
  leave,
};
// clang-format on

struct Instruction;
using Block = std::vector<Instruction>;

struct Instruction {
  Op op;
  Type type;
  /// Values are numbered through the routine, parameters first. One is visible until its block ends.
  int32_t result = 0;
  std::vector<int32_t> operands;
  int64_t immediate = 0;
  std::string name;
  std::vector<Block> blocks;
  std::vector<int> picks;
};

struct Routine {
  std::string name;
  std::vector<Type> parameters;
  Type result;
  Block body;
  int32_t value_count = 0;
};

/// Bytes that are equal for two routines exactly if they differ in nothing but their names.
std::string structure_of(const Routine& routine);

}  // namespace onnxc::kernel
