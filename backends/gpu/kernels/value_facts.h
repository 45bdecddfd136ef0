#pragma once

#include <optional>

#include "backends/kernel/routine.h"
#include "compiler/symbolic/dim.h"

namespace onnxc::backends::gpu {

/// What is known of an integer or an address in every thread of every launch. It decides where 32 bits are enough,
/// which accesses may be wide, and which tests never fail.
struct Facts {
  /// An i1 is 0 or 1, and other integers are signed.
  Range range;
  /// A power of two that divides the value.
  int64_t multiple = 1;
  /// It is made of sizes and indices alone, in a kernel that only runs while all such values fit in 32 bits.
  bool is_small = false;

  static Facts of(int64_t constant);
  static Facts of(const Dim& size);
  static Facts of(kernel::Base base);

  [[nodiscard]] bool fits(kernel::Base base) const;
  [[nodiscard]] bool is_constant() const { return range.min == range.max; }
};

/// What holds for both.
Facts either(const Facts& a, const Facts& b);
/// With `is_small` set, and the range cut to 32 bits.
Facts assumed_small(const Facts& facts);

/// The result of an operation on two integers of type `base`, if it never wraps and anything is known of it.
std::optional<Facts> exact_result(kernel::Op op, kernel::Base base, const Facts& a, const Facts& b);

}  // namespace onnxc::backends::gpu
