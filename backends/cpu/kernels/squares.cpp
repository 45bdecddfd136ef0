#include "backends/cpu/kernels/squares.h"

#include <algorithm>

namespace onnxc::backends::cpu {

using namespace kernel;

void store_transposed(int64_t side, const Rows& from, const Rows& to, const Value& rows, const Value& columns) {
  Builder& builder = *from.start.builder();
  const Type vector{Base::f32, side};
  Values square;
  for (int64_t k = 0; k < side; ++k) square.push_back(builder.load(vector, from.row(k)));
  square = transposed(square);
  const int64_t height = std::min(rows.known().value_or(side), side);
  const auto store_all = [&](const Rows& target) {
    for (int64_t k = 0; k < height; ++k) builder.store(target.row(k), square[k]);
  };
  builder.when(
      side <= (rows.known() ? columns : lesser(rows, columns)), [&] { store_all(to); },
      [&] {
        store_all(from);
        const Value count = convert(builder.as(lesser(columns, side), {Base::i64}), Base::i32);
        const Value mask = builder.iota({Base::i32, side}) < count;
        builder.loop(lesser(rows, side),
                     [&](const Value& k) { builder.store(to.row(k), builder.load(vector, from.row(k)), mask); });
      });
}

}  // namespace onnxc::backends::cpu
