#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace onnxc {

/// The numbers are those of ONNX's TensorProto.DataType, and are part of the artifact's C interface.
enum class ElementType : uint8_t {
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  string = 8,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  bf16 = 16,
  f8e4m3fn = 17,
  f8e4m3fnuz = 18,
  f8e5m2 = 19,
  f8e5m2fnuz = 20,
  u4 = 21,
  i4 = 22,
  f4e2m1 = 23,
  f8e8m0 = 24,
  u2 = 25,
  i2 = 26,
  f6e2m3 = 27,
  f6e3m2 = 28,
};

/// In bytes, on every target. Buffers start on one.
inline constexpr int64_t cache_line = 64;

/// Bits that one stored element takes. Elements narrower than a byte are packed, lowest bits first.
/// A string element is a pointer and a length.
int bit_width(ElementType type);
/// Bytes that `count` packed elements take. Throws UserError if that overflows.
int64_t storage_bytes(ElementType type, int64_t count);

bool is_float(ElementType type);
inline bool is_narrow_float(ElementType type) { return is_float(type) && bit_width(type) < 32; }
/// The type in which sums are kept: narrow floats are rounded once, at the end.
inline ElementType summed_as(ElementType type) { return is_narrow_float(type) ? ElementType::f32 : type; }
bool is_signed_integer(ElementType type);
bool is_unsigned_integer(ElementType type);
inline bool is_integer(ElementType type) { return is_signed_integer(type) || is_unsigned_integer(type); }

/// The spelling in the IR's text, such as "f32".
std::string_view short_name(ElementType type);
/// The spelling in messages and reports, such as "float32".
std::string_view long_name(ElementType type);

std::optional<ElementType> element_type_from_short_name(std::string_view name);
std::optional<ElementType> element_type_from_onnx(int64_t code);

}  // namespace onnxc
