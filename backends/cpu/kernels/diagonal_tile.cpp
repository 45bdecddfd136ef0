#include "backends/cpu/kernels/diagonal_tile.h"

#include <fmt/core.h>

#include <algorithm>

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// Lane c of the result is the sum over d of lane c xor d of `sums[d]`.
Value join_diagonals(Builder& builder, Values sums) {
  for (int half = static_cast<int>(sums.size()) / 2; half > 0; half /= 2) {
    std::vector<int> partners;
    for (int lane = 0; lane < sums.front().lanes(); ++lane) partners.push_back(lane ^ half);
    for (int d = 0; d < half; ++d) sums[d] = sums[d] + builder.shuffle(sums[d + half], sums[d + half], partners);
  }
  return sums.front();
}

void generate(Builder& builder, const DiagonalTile& tile, int64_t rows, int64_t channels, const TileProduct& product) {
  const Type vector{Base::f32, tile.panel};
  const Value mask = channels < tile.panel ? builder.iota({Base::i32, tile.panel}) < channels : Value();
  std::vector<Variable> sums;
  while (std::ssize(sums) < rows * tile.group_width) sums.emplace_back(builder, vector, 0);
  builder.loop(product.taps, [&](const Value& tap) {
    Values inputs;
    for (int64_t row = 0; row < rows; ++row) {
      const Value entry = offset(product.row_table, tap * product.table_stride + row, Base::pointer);
      inputs.push_back(builder.load(vector, offset(builder.load({Base::pointer}, entry), product.first), mask));
    }
    const Value diagonals = offset(product.weights, tap * (tile.group_width * tile.panel));
    for (int64_t d = 0; d < tile.group_width; ++d) {
      const Value weights = builder.load(vector, offset(diagonals, d * tile.panel));
      for (int64_t row = 0; row < rows; ++row) {
        const Variable& sum = sums[row * tile.group_width + d];
        sum.set(mul_add(inputs[row], weights, sum.get()));
      }
    }
  });
  Values totals;
  for (int64_t row = 0; row < rows; ++row) {
    Values of_row;
    for (int64_t d = 0; d < tile.group_width; ++d) of_row.push_back(sums[row * tile.group_width + d].get());
    totals.push_back(join_diagonals(builder, of_row));
  }
  const auto store = [&](bool adds) {
    for (int64_t row = 0; row < rows; ++row) {
      const Value place = offset(product.sums, row * tile.panel);
      builder.store(place, adds ? totals[row] + builder.load(vector, place) : totals[row]);
    }
  };
  builder.when(equal(product.accumulate, 0), [&] { store(false); }, [&] { store(true); });
}

}  // namespace

int64_t DiagonalTile::most_rows(const CpuTarget& target) const {
  // A row takes its sums and its inputs, and one register holds a diagonal.
  return std::max<int64_t>((target.registers - 1) / (group_width + 1), 1);
}

void DiagonalTile::call(Builder& builder, Microkernels& microkernels, int64_t rows, int64_t channels,
                        const TileProduct& p) const {
  microkernels.call(builder, fmt::format("diagonals_{}_{}x{}_of_{}", group_width, rows, channels, panel),
                    {p.row_table, p.table_stride, p.taps, p.first, p.weights, p.sums, p.accumulate},
                    [&](Builder& inner, const Values& given) {
                      generate(inner, *this, rows, channels,
                               {.row_table = given[0],
                                .table_stride = given[1],
                                .taps = given[2],
                                .first = given[3],
                                .weights = given[4],
                                .sums = given[5],
                                .accumulate = given[6]});
                    });
}

}  // namespace onnxc::backends::cpu
