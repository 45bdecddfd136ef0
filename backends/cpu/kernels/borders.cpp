#include "backends/cpu/kernels/borders.h"

#include <algorithm>

namespace onnxc::backends::cpu {

using namespace kernel;

void split_at_borders(Builder& builder, FormulaEmitter& emitter, const passes::Interior& interior, const Stretch& row,
                      int64_t step, const StretchBody& inside, const StretchBody& border) {
  Value least_slack = 0;
  for (const Dim& slack : interior.slacks) least_slack = lesser(least_slack, emitter.first_lane(slack));
  const Value exists = 0 <= least_slack;
  if (!interior.is_bounded()) return builder.when(exists, [&] { inside(row); }, [&] { border(row); });

  // These count from the start of the row.
  Value begin = 0;
  Value end = select(exists, row.count, 0);
  for (const Dim& bound : interior.begins) begin = greater(begin, emitter.first_lane(bound) - row.first);
  for (const Dim& bound : interior.ends) end = lesser(end, emitter.first_lane(bound) - row.first);
  begin = lesser(quotient(begin + (step - 1), step) * step, row.count);
  const Value length = quotient(greater(end - begin, 0), step) * step;
  const Dim steps = Dim::symbol("steps", {0, std::min(row.extent.range().max, largest_dimension) / step});
  builder.loop(2, [&](const Value& side) {
    const Value is_first = equal(side, 0);
    const Value skipped = select(is_first, 0, begin + length);
    border({row.first + skipped, select(is_first, begin, row.count - skipped), row.extent});
    builder.when(0 < select(is_first, length, 0), [&] { inside({row.first + begin, length, steps * step}); });
  });
}

}  // namespace onnxc::backends::cpu
