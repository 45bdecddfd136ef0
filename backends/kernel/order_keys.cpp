#include "backends/kernel/order_keys.h"

#include "backends/kernel/elements.h"

namespace onnxc::kernel {

ElementType key_type(ElementType type) { return bit_width(type) == 64 ? ElementType::i64 : ElementType::i32; }

int64_t greatest_key(ElementType type) { return Scalar::highest(key_type(type)).as_int(); }

Value order_key(ElementType type, const Value& element, bool descending) {
  const Base base = register_base(key_type(type));
  const int64_t greatest = greatest_key(type);
  if (is_float(type)) {
    // Magnitudes are in the order of their bits, and both zeros get one key.
    const Value bits = bitcast(element, base);
    const Value magnitude = bits & greatest;
    const Value negated = -magnitude;
    const Value key = select(bits < 0, descending ? magnitude : negated, descending ? negated : magnitude);
    return select(is_nan(element), descending ? -greatest : greatest, key);
  }
  const Value key = is_signed_integer(type) ? convert(element, base)
                                            : binary(Op::bit_xor, convert_unsigned(element, base), -greatest - 1);
  return descending ? inverted(key) : key;
}

}  // namespace onnxc::kernel
