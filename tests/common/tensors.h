#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "compiler/ir/module.h"

namespace onnxc::test {

/// The same on every machine. Floats lie in [-1, 1] and integers in [0, 3], so that they can serve as indices.
Tensor random_tensor(ElementType type, std::vector<int64_t> shape, uint64_t seed = 0);

/// Values of symbols, by name.
using SymbolSizes = std::map<std::string, int64_t>;

/// A random tensor for each input. Symbols that `sizes` leaves out get small sizes that differ from each other.
std::vector<Tensor> random_inputs(const ir::Module& module, SymbolSizes sizes = {}, uint64_t seed = 0);

/// A tensor in the IR's text, such as "f32[2]{1, 2.5}".
Tensor tensor(std::string_view text);

/// Floats may differ by `absolute + relative * |expected|`. NaNs and infinities must match, and all else be equal.
struct Tolerance {
  double relative = 1e-4;
  double absolute = 1e-5;
};
inline constexpr Tolerance exactly{0, 0};

/// For EXPECT_TRUE. A failure names the first element that differs.
testing::AssertionResult all_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});
testing::AssertionResult all_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                                   Tolerance tolerance = {});

}  // namespace onnxc::test
