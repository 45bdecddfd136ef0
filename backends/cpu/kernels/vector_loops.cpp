#include "backends/cpu/kernels/vector_loops.h"

#include <limits>

#include "compiler/support/error.h"

namespace onnxc::backends::cpu {

using namespace kernel;

void for_each_stretch(Builder& builder, const Value& begin, const Value& end, int64_t lanes,
                      const std::function<void(const Value&, int64_t)>& body) {
  const Value whole = end - remainder(end - begin, lanes);
  builder.loop(begin, whole, lanes, [&](const Value& at) { body(at, lanes); });
  if (lanes > 1) builder.loop(whole, end, 1, [&](const Value& at) { body(at, 1); });
}

Value bits_of(const Value& mask) {
  if (mask.lanes() == 1) return convert_unsigned(mask, Base::i64);
  for (const Base base : {Base::i8, Base::i16, Base::i32, Base::i64}) {
    if (8 * bytes_of(base) == mask.lanes())
      return convert_unsigned(mask.builder()->emit(Op::bitcast, {base}, {mask}), Base::i64);
  }
  bug("no integer has the {} bits of a mask", mask.lanes());
}

void for_each_set_lane(const Value& mask, const std::function<void(const Value&)>& body) {
  Builder& builder = *mask.builder();
  if (mask.lanes() == 1) return builder.when(mask, [&] { body(0); });
  const Variable left(builder, {Base::i64}, bits_of(mask));
  builder.repeat_while([&] { return not_equal(left.get(), 0); },
                       [&] {
                         const Value bits = left.get();
                         left.set(bits & (bits - 1));
                         const Value is_not_zero = builder.as(1, {Base::i1});
                         body(builder.call(Op::call_intrinsic, "llvm.cttz.i64", {Base::i64}, {bits, is_not_zero}));
                       });
}

Value mirrored(const Value& vector) {
  if (vector.lanes() == 1) return vector;
  std::vector<int> picks;
  for (int lane = static_cast<int>(vector.lanes()); lane-- > 0;) picks.push_back(lane);
  return vector.builder()->shuffle(vector, vector, picks);
}

Value narrow_index(Builder& builder, const Value& index) { return convert(builder.as(index, {Base::i64}), Base::i32); }

void require_narrow_indices(Frame& frame, const Dim& extent) {
  constexpr int64_t limit = std::numeric_limits<int32_t>::max();
  if (extent.range().max <= limit) return;
  frame.builder().when(limit < frame.size(extent),
                       [&] { frame.fail("an axis that is sorted or searched must have fewer than 2^31 elements"); });
}

}  // namespace onnxc::backends::cpu
