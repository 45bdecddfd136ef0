#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "backends/cpu/cpu_backend.h"
#include "compiler/ir/build.h"
#include "tests/backends/common/graphs.h"
#include "tests/common/tensors.h"

namespace onnxc::test {

/// Runs once for each way of generating code: "native", "x86-64" (SSE2 only), and "wide", which has the tiles and
/// vectors of AVX-512 but the host's instructions, so that the logic of that path is tested on any machine.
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

  /// The same in every run of the tests.
  int64_t draw(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  std::vector<SymbolSizes> draw_sizes(int count, const std::map<std::string, Range>& ranges);

 private:
  std::mt19937_64 random_{1};
};

inline auto all_targets() { return testing::Values("native", "x86-64", "wide"); }

}  // namespace onnxc::test
