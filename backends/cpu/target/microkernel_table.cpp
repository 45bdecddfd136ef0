#include "backends/cpu/target/microkernel_table.h"

#include <array>

#include "backends/kernel/elements.h"

namespace onnxc::backends::cpu {
namespace {

using kernel::Base;
using kernel::Op;
using kernel::Value;
using enum ElementType;

/// The same bits as a vector of `base`.
Value as_fields(const Value& vector, Base base) {
  const int64_t lanes = vector.lanes() * bytes_of(vector.base()) / bytes_of(base);
  return vector.builder()->emit(Op::bitcast, {base, lanes}, {vector});
}

Value call_intrinsic(const Microkernel& row, const Value& sums, const kernel::Values& operands) {
  return sums.builder()->call(Op::call_intrinsic, std::string(row.intrinsic), sums.type(), operands);
}

Value multiply_floats(const Microkernel& /*row*/, const Value& sums, const Value& left, const Value& right) {
  return mul_add(left, right, sums);
}

/// For an intrinsic that takes the sums, and vectors of words.
Value accumulate_words(const Microkernel& row, const Value& sums, const Value& left, const Value& right) {
  return call_intrinsic(row, sums, {sums, left, right});
}

/// For one that takes the sums, and vectors of bytes.
Value accumulate_bytes(const Microkernel& row, const Value& sums, const Value& left, const Value& right) {
  return call_intrinsic(row, sums, {sums, as_fields(left, Base::i8), as_fields(right, Base::i8)});
}

/// For WebAssembly's, whose operand of seven bits comes second, and whose sums come last.
Value accumulate_relaxed(const Microkernel& row, const Value& sums, const Value& left, const Value& right) {
  return call_intrinsic(row, sums, {as_fields(right, Base::i8), as_fields(left, Base::i8), sums});
}

/// For one that only adds pairs of products. LLVM would turn the chain of additions into a tree, which spills a tile.
Value add_pairs(const Microkernel& row, const Value& sums, const Value& left, const Value& right) {
  const Base field = kernel::storage_base(row.left);
  return unary(Op::opaque, sums + call_intrinsic(row, sums, {as_fields(left, field), as_fields(right, field)}));
}

/// For one that adds pairs of products of bytes in 16 bits. A pmaddwd with ones then adds two pairs.
Value add_fours(const Microkernel& row, const Value& sums, const Value& left, const Value& right) {
  kernel::Builder& builder = *sums.builder();
  const kernel::Type halves{Base::i16, 2 * sums.lanes()};
  const Value pairs = builder.call(Op::call_intrinsic, std::string(row.intrinsic), halves,
                                   {as_fields(left, Base::i8), as_fields(right, Base::i8)});
  const char* pmaddwd = sums.lanes() == 16  ? "llvm.x86.avx512.pmaddw.d.512"
                        : sums.lanes() == 8 ? "llvm.x86.avx2.pmadd.wd"
                                            : "llvm.x86.sse2.pmadd.wd";
  return unary(Op::opaque,
               sums + builder.call(Op::call_intrinsic, pmaddwd, sums.type(), {pairs, builder.as(1, halves)}));
}

/// For one that takes the sums, and vectors of 16-bit floats.
Value accumulate_halves(const Microkernel& row, const Value& sums, const Value& left, const Value& right) {
  return call_intrinsic(row, sums, {sums, as_fields(left, Base::i16), as_fields(right, Base::i16)});
}

/// For widening products of half a vector, which take the low and then the high fields of the words.
Value add_widened(const Microkernel& row, const Value& sums, const Value& left, const Value& right) {
  Value total = sums;
  for (const int64_t shift : {0, 16}) {
    const Value factor = convert(left >> shift, Base::i16);
    total = unary(Op::opaque, total + call_intrinsic(row, sums, {factor, convert(right >> shift, Base::i16)}));
  }
  return total;
}

// For 16 and for 32 registers. A single vector leaves the tile bound by loads, and the first width is a few percent
// ahead of the rest.
constexpr auto narrow = std::to_array<Microkernel::Width>({{2, 1}, {3, 1.04}, {1, 1.5}});
constexpr auto wide = std::to_array<Microkernel::Width>({{3, 1}, {4, 1.04}, {2, 1.04}, {1, 1.5}});
// V8 takes all the steps of a trip for one sum before the next sum, so the operands of all of them need registers at
// once. Two steps of a tile of 4 rows and 2 vectors just fit the 15 that it has on x86-64.
constexpr auto for_engines = std::to_array<Microkernel::Width>({{2, 1}, {1, 1.5}});

// The products in a cycle are measured on Zen 3 for floats, pmaddwd and pmaddubsw. Other dot products count as two
// instructions in a cycle, and the rows without an instruction as the one that they stand in for.
// clang-format off
constexpr auto table = std::to_array<Microkernel>({
    // needs, lanes, left, right, sum, widths, spare registers, block bits, products, generator, intrinsic,
    // squares, steps at once

    // vfmadd231ps
    {"avx512f",   16, f32, f32, f32, wide,   0, 0, 2,   multiply_floats},
    {"fma",        0, f32, f32, f32, narrow, 0, 0, 2,   multiply_floats},
    // fmla
    {"neon",       4, f32, f32, f32, wide,   0, 0, 2,   multiply_floats},
    // f32x4.relaxed_madd, or mul and add. Both have one tile, so that a module's two kinds of code share their weights.
    {"simd128",    4, f32, f32, f32, for_engines, 4, 0, 2, multiply_floats, "", false, 2},
    // mulps and addps
    {"",           0, f32, f32, f32, narrow, 1, 0, 2,   multiply_floats},

    // The same four for float64, of which a vector holds half as many.
    {"avx512f",   16, f64, f64, f64, wide,   0, 0, 1,   multiply_floats},
    {"fma",        0, f64, f64, f64, narrow, 0, 0, 1,   multiply_floats},
    {"neon",       4, f64, f64, f64, wide,   0, 0, 1,   multiply_floats},
    {"",           0, f64, f64, f64, narrow, 1, 0, 1,   multiply_floats},

    // vdpbf16ps
    {"avx512bf16", 16, bf16, bf16, f32, wide, 0, 0, 4,  accumulate_halves, "llvm.x86.avx512bf16.dpbf16ps.512"},
    // bfdot
    {"bf16",        4, bf16, bf16, f32, wide, 0, 0, 4,  accumulate_halves, "llvm.aarch64.neon.bfdot.v4f32.v8bf16"},

    // vpdpbusd
    {"avx512vnni", 16, u8,  i8, i32, wide,   0, 6, 8,   accumulate_words, "llvm.x86.avx512.vpdpbusd.512"},
    {"avxvnni",     8, u8,  i8, i32, narrow, 0, 6, 8,   accumulate_words, "llvm.x86.avx512.vpdpbusd.256"},
    // smmla. It does twice the work of sdot, and a tile needs 10 shuffles for every 24.
    {"i8mm",        4, i8,  i8, i32, wide,   0, 0, 11,  accumulate_bytes, "llvm.aarch64.neon.smmla.v4i32.v16i8", true},
    // sdot
    {"dotprod",     4, i8,  i8, i32, wide,   0, 6, 8,   accumulate_bytes, "llvm.aarch64.neon.sdot.v4i32.v16i8"},
    // vpmaddubsw and vpaddw. The first saturates, so it is not for whole bytes.
    {"avx512bw",   16, u8,  i8, i16, {},     1, 4, 3.9, add_pairs, "llvm.x86.avx512.pmaddubs.w.512"},
    {"avx2",        8, u8,  i8, i16, {},     1, 4, 3.9, add_pairs, "llvm.x86.avx2.pmadd.ub.sw"},
    // i32x4.relaxed_dot_i8x16_i7x16_add_s, which engines run as sdot, or as pmaddubsw, pmaddwd and paddd
    {"relaxed-simd", 4, u8, i8, i32, {},     2, 7, 3.3, accumulate_relaxed,
     "llvm.wasm.relaxed.dot.i8x16.i7x16.add.signed"},
    // vpmaddubsw, vpmaddwd and vpaddd. With more than 4 bits, too few products would fit a sum of 16.
    {"avx512bw",   16, u8,  i8, i32, {},     2, 6, 3.3, add_fours, "llvm.x86.avx512.pmaddubs.w.512"},
    {"avx2",        8, u8,  i8, i32, {},     2, 6, 3.3, add_fours, "llvm.x86.avx2.pmadd.ub.sw"},
    // vpdpwssd
    {"avx512vnni", 16, i16, i16, i32, wide,   0, 0, 4,  accumulate_words, "llvm.x86.avx512.vpdpwssd.512"},
    {"avxvnni",     8, i16, i16, i32, narrow, 0, 0, 4,  accumulate_words, "llvm.x86.avx512.vpdpwssd.256"},
    // pmaddwd and paddd
    {"avx512bw",  16, i16, i16, i32, wide,   2, 8, 2.6, add_pairs, "llvm.x86.avx512.pmaddw.d.512"},
    {"avx2",       8, i16, i16, i32, narrow, 2, 8, 2.6, add_pairs, "llvm.x86.avx2.pmadd.wd"},
    {"x86_64",     4, i16, i16, i32, narrow, 2, 0, 2.6, add_pairs, "llvm.x86.sse2.pmadd.wd"},
    // i32x4.dot_i16x8_s and add
    {"simd128",    4, i16, i16, i32, for_engines, 4, 8, 4, add_pairs, "llvm.wasm.dot", false, 2},
    // smlal, twice
    {"neon",       4, i16, i16, i32, wide,   5, 0, 2,   add_widened, "llvm.aarch64.neon.smull.v4i32"},
    // Shifts and pmulld
    {"",           0, i16, i16, i32, narrow, 2, 0, 2.6, multiply_by_fields},

    // pmaddubsw, pmaddwd and paddd. These come last, since they are exact only for weights within 64 of zero.
    {"avx512bw",  16, u8,  i8,  i32, wide,   2, 0, 3.3, add_fours, "llvm.x86.avx512.pmaddubs.w.512"},
    {"avx2",       8, u8,  i8,  i32, narrow, 2, 0, 3.3, add_fours, "llvm.x86.avx2.pmadd.ub.sw"},
    {"ssse3",      4, u8,  i8,  i32, narrow, 2, 0, 3.3, add_fours, "llvm.x86.ssse3.pmadd.ub.sw.128"},
});
// clang-format on

}  // namespace

Base Microkernel::sum_base() const { return kernel::storage_base(sum); }

Value Microkernel::multiply(const Value& sums, const Value& left_words, const Value& right_words) const {
  kernel::Builder& builder = *sums.builder();
  const kernel::Type words = is_float(sum) ? sums.type() : kernel::Type{Base::i32, sums.lanes() * bit_width(sum) / 32};
  const Value spread_left = builder.as(left_words, words);
  return generate(*this, sums, spread_left, builder.as(right_words, words));
}

std::span<const Microkernel> microkernel_table() { return table; }

Value multiply_by_fields(const Microkernel& microkernel, const Value& sums, const Value& left, const Value& right) {
  const int64_t width = bit_width(microkernel.left);
  const int64_t whole = bit_width(microkernel.sum);
  Value total = sums;
  for (int64_t above = 0; above < whole; above += width) {
    const auto field = [&](const Value& words, ElementType type) {
      const Value top = as_fields(words, sums.base()) << above;
      return binary(is_signed_integer(type) ? Op::shift_right : Op::shift_right_unsigned, top, whole - width);
    };
    const Value factor = field(left, microkernel.left);
    total = total + factor * field(right, microkernel.right);
  }
  return total;
}

}  // namespace onnxc::backends::cpu
