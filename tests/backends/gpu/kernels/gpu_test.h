#pragma once

#include <gtest/gtest.h>

#include "compiler/ir/build.h"
#include "tests/backends/common/graphs.h"
#include "tests/backends/gpu/kernels/test_device.h"
#include "tests/common/tensors.h"

namespace onnxc::test {

using Graph = std::function<ir::Values(ir::Function&)>;

/// A graph without control flow, scheduled for a GPU and loaded on a TestDevice.
class GpuProgram {
 public:
  /// `more_passes` follow the pipeline.
  GpuProgram(const Graph& graph, const backends::gpu::KernelOptions& options, const passes::Pipeline& more_passes = {});

  [[nodiscard]] const ir::Module& module() const { return *module_; }
  [[nodiscard]] const backends::gpu::KernelSet& kernels() const { return kernels_; }
  [[nodiscard]] int64_t launch_count() const { return std::ssize(launches_); }
  /// The kernels to which the last run gave blocks, and how many.
  [[nodiscard]] const std::vector<std::pair<int64_t, int64_t>>& last_launches() const { return last_launches_; }
  /// Throws UserError with the first failure, after all kernels have run.
  std::vector<Tensor> run(std::vector<Tensor> inputs);

 private:
  std::unique_ptr<ir::Module> module_;
  backends::gpu::KernelSet kernels_;
  backends::gpu::Dialect dialect_;
  std::unordered_map<const ir::Node*, backends::KernelLaunch> launches_;
  std::unique_ptr<TestDevice> device_;
  std::vector<std::pair<int64_t, int64_t>> last_launches_;
};

/// CUDA, unless ONNXC_TEST_OPENCL is set. CMakeLists.txt says which tests run on which OpenCL device.
backends::gpu::Dialect dialect_under_test();

/// Each size is drawn from 0 to its limit.
std::vector<SymbolSizes> seeded_sizes(int count, const SymbolSizes& limits);
/// Seeds for tests of random shapes: one, or as many as ONNXC_TEST_SEEDS says.
int seed_count();

class GpuTest : public testing::Test {
 protected:
  /// Expects that the kernels give what the interpreter gives for the graph as it was built.
  void expect_agreement_on(const Graph& graph, const std::vector<std::vector<Tensor>>& inputs, Tolerance tolerance);
  /// On random inputs, once for each set of sizes.
  void expect_agreement(const Graph& graph, const std::vector<SymbolSizes>& sizes = {{}},
                        Tolerance tolerance = {1e-4, 1e-4});

  backends::gpu::KernelOptions options_{.dialect = dialect_under_test()};
  passes::Pipeline more_passes_;
};

}  // namespace onnxc::test
