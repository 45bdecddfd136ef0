// DequantizePacked. Each of GGUF's formats is a run of equal blocks of bytes. A block is taken apart into small signed
// codes, a scale for each run of them, and in some formats an offset too: `code * scale + offset`. The product becomes
// an ir::Dequantize, so that a MatMul can keep the codes compact.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/quantization.h"
#include "compiler/frontend/ops/sizes.h"
#include "compiler/support/narrow_float.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

constexpr int64_t byte_bits = 8;
constexpr int byte_values = 256;

Value low_bits(Value x, int64_t count) { return both(x, scalar_like(x, (1 << count) - 1)); }
Value without_low_bits(Value x, double count) { return map(ScalarOp::shift_right, {x, scalar_like(x, count)}); }
Value as_signed(Value bytes) { return bitcast(bytes, ElementType::i8); }
Value look_up(Value table, Value bytes) { return gather(table, cast(bytes, ElementType::i32), 0); }

/// Reads the same place in all blocks. Each result has a row for each block.
class Blocks {
 public:
  explicit Blocks(Value rows) : rows_(rows) {}

  [[nodiscard]] Value bytes(int64_t offset, int64_t count) const { return slice(rows_, 1, offset, count); }
  /// A little-endian float, as f32.
  [[nodiscard]] Value real(int64_t offset, ElementType type = ElementType::f16) const {
    const ElementType word = type == ElementType::f16 ? ElementType::u16 : ElementType::u32;
    Value bits;
    for (int64_t k = bit_width(type) / byte_bits - 1; k >= 0; --k)
      bits = plus_optional(cast(bytes(offset + k, 1), word), bits ? bits * byte_values : Value());
    return as_f32(bitcast(bits, type));
  }
  /// The fields of `bits` bits in `count` bytes. Each `run` of bytes gives all its lowest fields, then all the next.
  [[nodiscard]] Value fields(int64_t offset, int64_t count, int64_t bits, int64_t run) const {
    const Value runs = regroup(bytes(offset, count), {rows_.dim(0), count / run, 1, run});
    // Plane by plane, since a node that more than doubles a weight is left for run time.
    Values planes;
    for (int64_t shift = 0; shift < byte_bits; shift += bits)
      planes.push_back(low_bits(without_low_bits(runs, static_cast<double>(shift)), bits));
    return regroup(concat(planes, 2), {rows_.dim(0), count * byte_bits / bits});
  }
  /// The digits of `count` bytes, each a fraction of 256 in base 3: all first digits, then all second ones.
  [[nodiscard]] Value trits(int64_t offset, int64_t count, int64_t digits) const {
    Values planes;
    for (Value rest = bytes(offset, count); std::ssize(planes) < digits; rest = rest * 3)
      planes.push_back(cast(cast(rest, ElementType::u16) * 3 / byte_values, ElementType::u8));
    return concat(planes, 1);
  }

 private:
  Value rows_;
};

struct Parts {
  Value codes;
  Value scales;
  /// Null, or shaped as the scales.
  Value offsets;
};

/// Sixteen codes, as a table gives them.
Value translated(Value nibbles, const Ints& table) {
  return look_up(constant(nibbles.function(), Tensor::from_ints(ElementType::i8, {std::ssize(table)}, table)), nibbles);
}

Value nonlinear_codes(Value nibbles) {
  return translated(nibbles, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

/// Twice the value of a float4e2m1, which is whole.
Value doubled_float4(Value nibbles) {
  return translated(nibbles, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

Value tabulated_scales(Value bytes, double (*scale_of)(int)) {
  std::vector<float> table(byte_values);
  for (int byte = 0; byte < byte_values; ++byte) table[byte] = static_cast<float>(scale_of(byte));
  return look_up(float_list(bytes.function(), table), bytes);
}

Value five_bit_codes(const Blocks& b, int64_t offset) {
  return b.fields(offset + 4, 16, 4, 16) + b.fields(offset, 4, 1, 1) * 16;
}

/// Q4_K and Q5_K hold eight scales and eight minima of six bits in twelve bytes. The first four of each have a byte,
/// whose top two bits belong to the last four.
Parts with_six_bit_scales(const Blocks& b, Value codes) {
  const auto numbers = [&](int64_t offset, Value nibbles) {
    const Value first = b.bytes(offset, 4);
    return as_f32(concat({low_bits(first, 6), nibbles + without_low_bits(first, 6) * 16}, 1));
  };
  const Value shared = b.bytes(12, 4);
  return {codes, b.real(0) * numbers(4, low_bits(shared, 4)), -(b.real(2) * numbers(8, without_low_bits(shared, 4)))};
}

Parts q2_k(const Blocks& b) {
  const Value scales = b.bytes(0, 16);
  return {b.fields(16, 64, 2, 32), b.real(80) * as_f32(low_bits(scales, 4)),
          -(b.real(82) * as_f32(without_low_bits(scales, 4)))};
}

Parts q3_k(const Blocks& b) {
  const Value scales = as_f32(b.fields(96, 8, 4, 8) + b.fields(104, 4, 2, 4) * 16) - 32;
  return {as_signed(b.fields(32, 64, 2, 32) + b.fields(0, 32, 1, 32) * 4) - 4, b.real(108) * scales};
}

Parts q6_k(const Blocks& b) {
  return {as_signed(b.fields(0, 128, 4, 64) + b.fields(128, 64, 2, 32) * 16) - 32,
          b.real(208) * as_f32(as_signed(b.bytes(192, 16)))};
}

Parts iq4_xs(const Blocks& b) {
  const Value scales = as_f32(b.fields(4, 4, 4, 1) + b.fields(2, 2, 2, 1) * 16) - 32;
  return {nonlinear_codes(b.fields(8, 128, 4, 16)), b.real(0) * scales};
}

Parts tq1_0(const Blocks& b) {
  return {as_signed(concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1)) - 1, b.real(52)};
}

Parts mxfp4(const Blocks& b) {
  return {doubled_float4(b.fields(1, 16, 4, 16)),
          tabulated_scales(b.bytes(0, 1), [](int byte) { return std::ldexp(0.5, byte - 127); })};
}

/// The scales are float8e4m3 without a sign. The code of NaN stands for zero, and with the top bit set for 480.
Parts nvfp4(const Blocks& b) {
  const auto half_scale = [](int byte) {
    return (byte == 0x7F ? 0 : byte == 0xFF ? 480 : decode_narrow_float(ElementType::f8e4m3fn, byte & 0x7F)) / 2;
  };
  return {doubled_float4(b.fields(4, 32, 4, 8)), tabulated_scales(b.bytes(0, 4), half_scale)};
}

struct Format {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Parts (*take_apart)(const Blocks&);
};

// clang-format off
constexpr Format formats[] = {
    {"gguf:q1_0", 128, 18, [](const Blocks& b) { return Parts{as_signed(b.fields(2, 16, 1, 1)) * 2 - 1, b.real(0)}; }},
    {"gguf:q2_0", 64, 18, [](const Blocks& b) { return Parts{as_signed(b.fields(2, 16, 2, 1)) - 1, b.real(0)}; }},
    {"gguf:q4_0", 32, 18, [](const Blocks& b) {
       return Parts{cast(as_signed(b.fields(2, 16, 4, 16)) - 8, ElementType::i4), b.real(0)};
     }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return Parts{b.fields(4, 16, 4, 16), b.real(0), b.real(2)}; }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return Parts{as_signed(five_bit_codes(b, 2)) - 16, b.real(0)}; }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return Parts{five_bit_codes(b, 4), b.real(0), b.real(2)}; }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return Parts{as_signed(b.bytes(2, 32)), b.real(0)}; }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return Parts{as_signed(b.bytes(4, 32)), b.real(0)}; }},
    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_scales(b, b.fields(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176, [](const Blocks& b) {
       return with_six_bit_scales(b, b.fields(48, 128, 4, 32) + b.fields(16, 32, 1, 32) * 16);
     }},
    {"gguf:q6_k", 256, 210, q6_k},
    {"gguf:q8_k", 256, 292, [](const Blocks& b) {
       return Parts{as_signed(b.bytes(4, 256)), b.real(0, ElementType::f32)};
     }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return Parts{nonlinear_codes(b.fields(2, 16, 4, 16)), b.real(0)}; }},
    {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66, [](const Blocks& b) { return Parts{as_signed(b.fields(0, 64, 2, 32)) - 1, b.real(64)}; }},
    {"gguf:mxfp4", 32, 17, mxfp4},
    {"gguf:nvfp4", 64, 36, nvfp4},
};
// clang-format on

Value dequantize_packed(Op& op) {
  const auto& name = op.required<std::string>("format");
  const Format* format = std::ranges::find(formats, name, &Format::name);
  if (format == std::end(formats)) unimplemented("the format {} is not supported", quote(name));
  const Value bytes = op.input(0, 1);
  if (bytes.element() != ElementType::u8) fail("the input must be uint8, not {}", long_name(bytes.element()));
  const Shape shape = sizes_in(int_list(op.function(), op.required<Ints>("shape")), "shape");
  if (shape.empty()) fail("attribute \"shape\" must not be empty");
  const int64_t last = std::ssize(shape) - 1;
  const Dim blocks = product(axes_of(shape, 0, last)) *
                     exact_div(op.function(), shape[last], format->elements, "a row must be whole blocks");
  const Value sized = with_shape(bytes, {blocks * format->bytes}, "the bytes do not fit the shape and the format");
  const Parts parts = format->take_apart(Blocks(regroup(sized, {blocks, format->bytes})));
  const int64_t run = format->elements / parts.scales.dim(1).value();
  const Shape runs = replacing(shape, last, floor_div(shape[last], run));
  Value y = dequantize_blocks({regroup(parts.codes, shape), regroup(parts.scales, runs), {}}, last, run);
  if (parts.offsets) y = y + repeat_elements(regroup(parts.offsets, runs), last, run, shape[last]);
  return cast(y, op.element_type("output_dtype", ElementType::f32));
}

}  // namespace

void add_gguf(Table& table) {
  table.add("DequantizePacked", since(29), dequantize_packed).except("the IQ1, IQ2 and IQ3 formats");
}

}  // namespace onnxc::frontend::ops
