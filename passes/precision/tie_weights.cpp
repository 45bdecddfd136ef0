#include "passes/precision/tie_weights.h"

#include <algorithm>
#include <cstring>

#include "compiler/ir/build.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

using namespace ir;

/// The lines of a square with this side stay in the cache while it is compared.
constexpr int64_t tile = 64;

template <int64_t Width>
bool is_transpose_of(const Tensor& a, const Tensor& b) {
  const int64_t rows = a.shape()[0];
  const int64_t columns = a.shape()[1];
  const std::byte *first = a.bytes().data(), *second = b.bytes().data();
  for (int64_t top = 0; top < rows; top += tile) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = top; row < std::min(top + tile, rows); ++row) {
        if (std::memcmp(first + (row * columns + column) * Width, second + (column * rows + row) * Width, Width) != 0) {
          return false;
        }
      }
    }
  }
  return true;
}

bool is_stored_matrix(Value x) {
  return x.as<Constant>() != nullptr && x.rank() == 2 && x.type().element_count().value() > largest_tracked &&
         (bit_width(x.element()) == 32 || bit_width(x.element()) == 16);
}

bool are_tied(Value table, Value weights) {
  if (weights.type() != Type{table.element(), {table.dim(1), table.dim(0)}}) return false;
  const auto compare = bit_width(table.element()) == 32 ? is_transpose_of<4> : is_transpose_of<2>;
  return compare(table.as<Constant>()->tensor, weights.as<Constant>()->tensor);
}

}  // namespace

bool tie_weights(Function& function) {
  Values tables;
  return rewrite_values(function, [&](Value value) {
    if (value.as<Gather>() != nullptr && is_stored_matrix(value.operand(0))) tables.push_back(value.operand(0));
    if (value.as<MatMul>() == nullptr || !is_stored_matrix(value.operand(1))) return Value();
    const auto table = std::ranges::find_if(tables, [&](Value x) { return are_tied(x, value.operand(1)); });
    return table == tables.end() ? Value() : function.make(MatMul{}, {value.operand(0), swap_axes(*table, 0, 1)});
  });
}

std::unordered_set<Value, ValueHash> transposed_weights(const Function& function) {
  std::unordered_set<Value, ValueHash> matrices;
  for (const auto& node : function.nodes()) {
    const auto* op = node->as<MatMul>() != nullptr ? node->operand(1).as<Transpose>() : nullptr;
    if (op != nullptr && op->order == Ints{1, 0}) matrices.insert(node->operand(1).operand(0));
  }
  return matrices;
}

}  // namespace onnxc::passes
