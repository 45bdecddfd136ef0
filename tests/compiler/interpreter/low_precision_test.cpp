#include <gtest/gtest.h>

#include <random>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/build.h"
#include "compiler/ir/decompose.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/print.h"
#include "tests/common/rewrites.h"

namespace onnxc::interpreter {
namespace {

using namespace ir;
using namespace test;
using enum ElementType;

/// Any bits at all.
Tensor noise(ElementType type, const Ints& shape) {
  std::mt19937_64 random(shape.front());
  Tensor tensor = Tensor::zeros(type, shape);
  for (int64_t k = 0; k < tensor.size(); ++k)
    tensor.set(k, Scalar::from_bits(type, random() >> (64 - bit_width(type))));
  return tensor;
}

/// Expects that the interpreter's own loops give what the operation's formula does, on operands that are stored as they
/// are and transposed, and that the operation survives as text.
void expect_as_defined(const Operation& operation, const std::vector<Tensor>& tensors) {
  Module module;
  Function& f = *(module.entry = &module.add_function("main"));
  Values operands;
  for (const Tensor& tensor : tensors) operands.push_back(f.add_parameter({tensor.type(), to_shape(tensor.shape())}));
  Values strided;
  for (const Value x : operands)
    strided.push_back(swap_axes(
        concat({swap_axes(slice(x, 0, 0, 1), 0, 1), swap_axes(slice(x, 0, 1, x.dim(0) - 1), 0, 1)}, 1), 0, 1));
  f.set_results({decompose(f, operation, operands).value(), f.make(operation, operands), f.make(operation, strided)});
  const std::vector<Tensor> results = run(f, tensors);
  EXPECT_TRUE(all_close(results[1], results[0], exactly)) << print(operation);
  EXPECT_TRUE(all_close(results[2], results[0], exactly)) << print(operation);
  EXPECT_EQ(print(*parse(print(f))->entry), print(f));
}

TEST(LowPrecision, Narrow) {
  const Tensor edges = tensor(
      "f32[2, 7]{65504, 65519, 65520, -1e9, 3.4e38, inf, -inf, nan, 0, -0, 2.9802322e-8, 2.99e-8, 1.00048828125, "
      "1.01171875}");
  for (const ElementType type : {f16, bf16}) {
    expect_as_defined(Narrow{type}, {edges});
    expect_as_defined(Narrow{type}, {noise(f32, {100, 101})});
  }
  const auto module = parse(function_text("%x: f32[4]", "%r = narrow(%x) element=f16"));
  EXPECT_TRUE(all_close(run(*module, {tensor("f32[4]{1e5, -7e4, -inf, 0.5}")})[0],
                        tensor("f16[4]{65504, -65504, -inf, 0.5}"), exactly));
}

TEST(LowPrecision, ExtremesAndSums) {
  for (const int64_t axis : {0, 1}) {
    for (const ReduceKind kind : {ReduceKind::min, ReduceKind::max})
      expect_as_defined(Reduce{kind, {axis}}, {noise(f32, {37, 41})});
    expect_as_defined(Reduce{ReduceKind::sum, {axis}}, {noise(i32, {7, 9})});
  }
}

TEST(LowPrecision, Quantize) {
  Tensor x = random_tensor(f32, {21, 35});
  x.set(3, Scalar::from_double(f32, NAN));
  expect_as_defined(Quantize{0, 8, u4}, {x, random_tensor(bf16, {3, 35}), noise(u4, {3, 35})});
  expect_as_defined(Quantize{.element = i8}, {x, random_tensor(f32, {1, 1}), noise(i8, {21, 1})});
  expect_as_defined(Quantize{1, 16, i8}, {x, random_tensor(f32, {21, 3})});
  for (const int64_t bits : {5, 6}) expect_as_defined(Quantize{1, 16, i8, bits}, {x, noise(bf16, {21, 3})});
}

TEST(LowPrecision, FitScales) {
  Tensor x = random_tensor(f32, {70, 37});
  for (int64_t k = 0; k < 37; ++k) x.set(k, Scalar::from_int(f32, 0));
  x.set(100, Scalar::from_double(f32, NAN));
  x.set(200, Scalar::from_double(f32, -INFINITY));
  x.set(300, Scalar::from_double(f32, 3e38));
  for (const int64_t bits : {4, 5, 6, 8}) {
    for (const int64_t axis : {0, 1}) expect_as_defined(FitScales{axis, 32, bits}, {x});
  }
}

TEST(LowPrecision, FitScalesFindsAStepThatLosesNothing) {
  // The largest of these are 14, 15 and 16 steps of a quarter.
  const auto module = parse(function_text("%x: f32[3, 4]", "%r = fit_scales(%x) axis=1 block=4 bits=5"));
  const Tensor x = tensor("f32[3, 4]{3.5, 0.25, -1.25, 2.75, -3.75, 0.25, 0.5, 2.75, -4, 3.75, 0.25, 0}");
  EXPECT_TRUE(all_close(run(*module, {x})[0], tensor("bf16[3, 1]{-0.25, 0.25, 0.25}"), exactly));
}

TEST(LowPrecision, Center) {
  expect_as_defined(Center{}, {noise(u8, {21, 35}), noise(u8, {1, 35})});
  expect_as_defined(Center{}, {noise(i8, {21, 35})});
}

TEST(LowPrecision, Dequantize) {
  expect_as_defined(Dequantize{}, {noise(u8, {21, 35}), random_tensor(f32, {1, 35}), noise(u8, {1, 1})});
  expect_as_defined(Dequantize{0, 8}, {noise(u4, {21, 35}), random_tensor(bf16, {3, 35}), noise(u4, {3, 35})});
  expect_as_defined(Dequantize{1, 16}, {noise(i8, {21, 35}), random_tensor(f32, {21, 3})});
  expect_as_defined(Dequantize{1, 4}, {noise(i2, {2, 7}), random_tensor(f16, {2, 2}), random_tensor(f32, {2, 2})});
  expect_as_defined(Dequantize{.axis = 1, .block = 16, .levels = random_tensor(f32, {16}).to_doubles()},
                    {noise(u4, {5, 35}), random_tensor(f32, {5, 3})});
}

TEST(LowPrecision, SplitBytes) {
  for (const ElementType type : {u4, i4, u2}) expect_as_defined(SplitBytes{type}, {noise(u8, {3, 5})});
}

TEST(LowPrecision, PackBlocks) {
  expect_as_defined(PackBlocks{{8, 4, 16, bf16, u8}},
                    {noise(u4, {35, 19}), random_tensor(bf16, {3, 19}), noise(u8, {3, 19})});
  expect_as_defined(PackBlocks{{4, 8, 8, f32}}, {noise(i8, {13, 9}), random_tensor(f32, {2, 9})});
  expect_as_defined(PackBlocks{{8, 5, 64, bf16}}, {noise(i8, {77, 19}), random_tensor(bf16, {2, 19})});
  expect_as_defined(PackBlocks{{72, 6, 16, bf16}}, {noise(i8, {21, 75}), random_tensor(bf16, {2, 75})});
  expect_as_defined(PackBlocks{{4, 2, 16, f16, f32}},
                    {noise(u2, {21, 5}), random_tensor(f16, {2, 5}), random_tensor(f32, {2, 5})});
}

}  // namespace
}  // namespace onnxc::interpreter
