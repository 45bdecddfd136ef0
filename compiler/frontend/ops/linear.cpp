#include "compiler/frontend/ops/linear.h"

#include <cmath>

#include "compiler/frontend/ops/families.h"

namespace onnxc::frontend::ops {
namespace {

Value scaled(Value x, float factor) {
  if (factor == 1) return x;
  if (!is_float(x.element()) && factor != std::trunc(factor)) fail("integers cannot be scaled by {}", factor);
  return x * factor;
}

}  // namespace

Value gemm(Op& op) {
  const auto operand = [&](size_t k, std::string_view transposed) {
    const Value matrix = op.input(k, 2);
    return op.flag(transposed) ? swap_axes(matrix, 0, 1) : matrix;
  };
  const Value a = operand(0, "transA");
  const Value y = scaled(matmul(a, operand(1, "transB")), op.attribute("alpha", 1.0F));
  const Value bias = op.optional_input(2);
  const float beta = op.attribute("beta", 1.0F);
  return bias && beta != 0 ? y + fitting(scaled(bias, beta), y.shape()) : y;
}

void add_linear(Table& table) {
  table.add("MatMul", since(1), [](Op& op) {
    const Value a = op.input(0);
    return matmul(a, op.input(1));
  });
  table.add("Gemm", since(7), gemm);
}

}  // namespace onnxc::frontend::ops
