#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "backends/cpu/cpu_backend.h"
#include "compiler/ir/build.h"
#include "tests/backends/common/graphs.h"
#include "tests/common/rewrites.h"

namespace onnxc::test {

/// Runs once for each way of generating code: "native", "x86-64" (SSE2 only), and "wide", which has the tiles and
/// vectors of AVX-512 but the host's instructions, so that the logic of that path is tested on any machine.
/// On "slow-memory", nearly every chain of kernels is worth running in bands.
class KernelTest : public testing::TestWithParam<std::string> {
 protected:
  /// Adds parameters to the function, and returns its results.
  using Graph = std::function<ir::Values(ir::Function&)>;
  using Inputs = std::function<std::vector<Tensor>(const ir::Module&, int run)>;

  /// Expects that the compiled graph gives what the interpreter gives for the graph as it was built.
  void expect_agreement(const Graph& graph, int runs, const Inputs& inputs, Tolerance tolerance);
  /// On random inputs, once for each set of sizes.
  void expect_agreement(const Graph& graph, const std::vector<SymbolSizes>& sizes = {{}},
                        Tolerance tolerance = {1e-4, 1e-4});

  /// Expects that any number of threads gives the bits that one thread gives, on random inputs of each set of sizes.
  void expect_same_bits_on_any_threads(const Graph& graph, const std::vector<SymbolSizes>& sizes = {{}});

  /// How many nodes with this name in the IR's text the last graph had after the passes.
  [[nodiscard]] int lowered(std::string_view name) const { return count_nodes(*module_, name); }

  /// The same in every run of the tests.
  int64_t draw(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  std::vector<SymbolSizes> draw_sizes(int count, const std::map<std::string, Range>& ranges);

 private:
  std::mt19937_64 random_{1};
  std::unique_ptr<ir::Module> module_;
};

inline auto all_targets() { return testing::Values("native", "x86-64", "wide"); }

inline ir::Value relu(ir::Value x) { return map(ir::ScalarOp::max, {x, scalar_like(x, 0)}); }

inline ir::Value convolve(ir::Value x, ir::Value weights, int64_t stride, int64_t pad, int64_t groups = 1) {
  const size_t axes = x.rank() - 2;
  const ir::Conv op{ir::Ints(axes, stride), ir::Ints(axes, 1), Shape(axes, pad), Shape(axes, pad), groups};
  return x.function().make(op, {x, weights});
}

}  // namespace onnxc::test
