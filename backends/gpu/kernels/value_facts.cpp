#include "backends/gpu/kernels/value_facts.h"

#include <algorithm>
#include <array>
#include <bit>

namespace onnxc::backends::gpu {
namespace {

using kernel::Base;
using kernel::Op;

/// No access is wider.
constexpr int64_t largest_multiple = 16;

/// For operations that are monotonic in each operand.
std::optional<Range> range_over_corners(Op op, Range a, Range b) {
  std::array<int64_t, 4> corners{};
  for (size_t k = 0; k < corners.size(); ++k) {
    const int64_t x = k % 2 == 0 ? a.min : a.max;
    const int64_t y = k / 2 == 0 ? b.min : b.max;
    const bool overflows = op == Op::add   ? __builtin_add_overflow(x, y, &corners[k])
                           : op == Op::sub ? __builtin_sub_overflow(x, y, &corners[k])
                                           : __builtin_mul_overflow(x, y, &corners[k]);
    if (overflows) return std::nullopt;
  }
  return Range{std::ranges::min(corners), std::ranges::max(corners)};
}

Facts truth(bool always, bool never) { return {{always ? 1 : 0, never ? 0 : 1}}; }

std::optional<Facts> of_natural_numbers(Op op, const Facts& a, const Facts& b) {
  switch (op) {
    case Op::div_unsigned: {
      const bool divides = b.is_constant() && b.range.min > 0 && a.multiple % b.range.min == 0;
      return Facts{{a.range.min / std::max<int64_t>(b.range.max, 1), a.range.max / std::max<int64_t>(b.range.min, 1)},
                   divides ? a.multiple / b.range.min : 1};
    }
    case Op::rem_unsigned:
      return Facts{{0, std::min(a.range.max, std::max<int64_t>(b.range.max - 1, 0))}, std::min(a.multiple, b.multiple)};
    case Op::bit_and:
      return Facts{
          {a.range.max == 1 && b.range.max == 1 ? a.range.min & b.range.min : 0, std::min(a.range.max, b.range.max)}};
    case Op::bit_xor: {
      const uint64_t bits = std::bit_ceil(static_cast<uint64_t>(std::max(a.range.max, b.range.max)) + 1) - 1;
      return Facts{{0, static_cast<int64_t>(bits)}, std::min(a.multiple, b.multiple)};
    }
    default:
      return std::nullopt;
  }
}

std::optional<Facts> of_arithmetic(Op op, Base base, const Facts& a, const Facts& b) {
  if (op == Op::add || op == Op::sub || op == Op::mul) {
    const std::optional<Range> range = range_over_corners(op, a.range, b.range);
    if (!range || !Facts{*range}.fits(base)) return std::nullopt;
    return Facts{
        *range, op == Op::mul ? std::min(a.multiple * b.multiple, largest_multiple) : std::min(a.multiple, b.multiple)};
  }
  if (a.range.min >= 0 && b.range.min >= 0) return of_natural_numbers(op, a, b);
  return op == Op::bit_and && b.range.min >= 0 ? std::optional(Facts{{0, b.range.max}}) : std::nullopt;
}

}  // namespace

Facts Facts::of(int64_t constant) {
  const int64_t bits = constant | largest_multiple;
  return {{constant, constant}, bits & -bits};
}

Facts Facts::of(const Dim& size) {
  Facts facts{size.range(), largest_multiple};
  while (mod(size, facts.multiple) != 0) facts.multiple /= 2;
  return facts;
}

Facts Facts::of(Base base) {
  if (base == Base::i1) return {{0, 1}};
  if (bytes_of(base) == 8) return {};
  const int64_t half = int64_t{1} << (8 * bytes_of(base) - 1);
  return {{-half, half - 1}};
}

bool Facts::fits(Base base) const {
  const Range limits = of(base).range;
  return limits.min <= range.min && range.max <= limits.max;
}

Facts either(const Facts& a, const Facts& b) {
  return {{std::min(a.range.min, b.range.min), std::max(a.range.max, b.range.max)},
          std::min(a.multiple, b.multiple),
          a.is_small && b.is_small};
}

Facts assumed_small(const Facts& facts) {
  const Range limits = Facts::of(Base::i32).range;
  const auto clamped = [&](int64_t value) { return std::clamp(value, limits.min, limits.max); };
  return {{clamped(facts.range.min), clamped(facts.range.max)}, facts.multiple, true};
}

std::optional<Facts> exact_result(Op op, Base base, const Facts& a, const Facts& b) {
  if (op == Op::less) return truth(a.range.max < b.range.min, a.range.min >= b.range.max);
  if (op == Op::less_equal) return truth(a.range.max <= b.range.min, a.range.min > b.range.max);
  const std::optional<Facts> result = of_arithmetic(op, base, a, b);
  return result && a.is_small && b.is_small ? std::optional(assumed_small(*result)) : result;
}

}  // namespace onnxc::backends::gpu
