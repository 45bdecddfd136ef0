#include "compiler/support/element_type.h"

#include <algorithm>
#include <array>

#include "compiler/support/error.h"

namespace onnxc {
namespace {

enum class Family : uint8_t { floating, signed_integer, unsigned_integer, other };

struct Facts {
  ElementType type;
  std::string_view short_name;
  std::string_view long_name;
  int bits;
  Family family;
};

using enum ElementType;
constexpr auto all_facts = std::to_array<Facts>({
    {f32, "f32", "float32", 32, Family::floating},
    {i64, "i64", "int64", 64, Family::signed_integer},
    {boolean, "bool", "bool", 8, Family::other},
    {i32, "i32", "int32", 32, Family::signed_integer},
    {u8, "u8", "uint8", 8, Family::unsigned_integer},
    {i8, "i8", "int8", 8, Family::signed_integer},
    {u16, "u16", "uint16", 16, Family::unsigned_integer},
    {i16, "i16", "int16", 16, Family::signed_integer},
    {string, "string", "string", 128, Family::other},
    {f16, "f16", "float16", 16, Family::floating},
    {f64, "f64", "float64", 64, Family::floating},
    {u32, "u32", "uint32", 32, Family::unsigned_integer},
    {u64, "u64", "uint64", 64, Family::unsigned_integer},
    {bf16, "bf16", "bfloat16", 16, Family::floating},
    {f8e4m3fn, "f8e4m3fn", "float8e4m3fn", 8, Family::floating},
    {f8e4m3fnuz, "f8e4m3fnuz", "float8e4m3fnuz", 8, Family::floating},
    {f8e5m2, "f8e5m2", "float8e5m2", 8, Family::floating},
    {f8e5m2fnuz, "f8e5m2fnuz", "float8e5m2fnuz", 8, Family::floating},
    {u4, "u4", "uint4", 4, Family::unsigned_integer},
    {i4, "i4", "int4", 4, Family::signed_integer},
    {f4e2m1, "f4e2m1", "float4e2m1", 4, Family::floating},
    {f8e8m0, "f8e8m0", "float8e8m0", 8, Family::floating},
    {u2, "u2", "uint2", 2, Family::unsigned_integer},
    {i2, "i2", "int2", 2, Family::signed_integer},
    // These take a byte each, whose top two bits are zero.
    {f6e2m3, "f6e2m3", "float6e2m3", 8, Family::floating},
    {f6e3m2, "f6e3m2", "float6e3m2", 8, Family::floating},
});

template <class Key, class Projection>
std::optional<ElementType> find_type(const Key& key, Projection projection) {
  const auto* found = std::ranges::find(all_facts, key, projection);
  return found == all_facts.end() ? std::nullopt : std::optional(found->type);
}

const Facts& facts(ElementType type) {
  const auto* found = std::ranges::find(all_facts, type, &Facts::type);
  ONNXC_ASSERT(found != all_facts.end());
  return *found;
}

}  // namespace

int bit_width(ElementType type) { return facts(type).bits; }

int64_t storage_bytes(ElementType type, int64_t count) {
  int64_t bits = 0;
  if (__builtin_mul_overflow(count, bit_width(type), &bits)) {
    fail("the size of {} {} elements overflows", count, long_name(type));
  }
  return bits / 8 + (bits % 8 == 0 ? 0 : 1);
}

bool is_float(ElementType type) { return facts(type).family == Family::floating; }
bool is_signed_integer(ElementType type) { return facts(type).family == Family::signed_integer; }
bool is_unsigned_integer(ElementType type) { return facts(type).family == Family::unsigned_integer; }

std::string_view short_name(ElementType type) { return facts(type).short_name; }
std::string_view long_name(ElementType type) { return facts(type).long_name; }

std::optional<ElementType> element_type_from_short_name(std::string_view name) {
  return find_type(name, &Facts::short_name);
}

std::optional<ElementType> element_type_from_onnx(int64_t code) {
  return find_type(code, [](const Facts& entry) { return static_cast<int64_t>(entry.type); });
}

}  // namespace onnxc
