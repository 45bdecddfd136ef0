#include "backends/kernel/long_sum.h"

namespace onnxc::kernel {

Value sum_in_blocks(Builder& builder, Type type, const Value& steps, int64_t block,
                    const std::function<Value(const Value& first, const Value& count)>& sum_of) {
  const Variable total(builder, type, 0);
  const Variable excess(builder, type, 0);
  builder.loop(0, steps, block, [&](const Value& first) {
    const Value sum = sum_of(first, lesser(steps - first, block));
    const Value term = sum - excess.get();
    const Value before = total.get();
    const Value after = before + term;
    const Value error = (after - before) - term;
    // The error of a sum that has overflowed must not turn it into NaN.
    excess.set(select(equal(error * 0, 0), error, 0));
    total.set(after);
  });
  return total.get();
}

}  // namespace onnxc::kernel
