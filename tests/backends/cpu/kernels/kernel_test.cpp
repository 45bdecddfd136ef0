#include "tests/backends/cpu/kernels/kernel_test.h"

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/print.h"
#include "tests/backends/common/compiled_module.h"

namespace onnxc::test {
namespace {

backends::cpu::CpuTarget target_named(const std::string& name) {
  if (name == "slow-memory") {
    backends::cpu::CpuTarget target = backends::cpu::describe_cpu("", "native");
    target.cache_bytes = 24 << 10;
    target.cycles_per_byte = 1000;
    return target;
  }
  if (name != "wide" && name != "signed-bytes") return backends::cpu::describe_cpu("", name);
  backends::cpu::CpuTarget target = backends::cpu::describe_cpu("", "native");
  // The layouts for VNNI and for Arm's dot products, without their instructions.
  target.microkernels = name == "wide" ? backends::cpu::describe_cpu("x86_64-linux-gnu", "icelake-server").microkernels
                                       : backends::cpu::describe_cpu("aarch64-linux-gnu", "neoverse-n1").microkernels;
  for (backends::cpu::Microkernel& microkernel : target.microkernels) {
    if (!is_float(microkernel.left)) microkernel.generate = backends::cpu::multiply_by_fields;
  }
  target.registers = 32;
  if (name != "wide") return target;
  target.lanes = 16;
  // A small cache makes small tests cross the borders of blocks.
  target.cache_bytes = 32 << 10;
  return target;
}

}  // namespace

void KernelTest::expect_agreement(const Graph& graph, int runs, const Inputs& inputs, Tolerance tolerance) {
  const std::mt19937_64 before = random_;
  const std::unique_ptr<ir::Module> reference = build_module(graph);
  random_ = before;
  module_ = build_module(graph);
  const CompiledModule compiled(*module_, *backends::cpu::make_cpu_backend(target_named(GetParam())));
  module_->initializer = nullptr;  // It has run, and its nodes are no kernels.
  for (int run = 0; run < runs; ++run) {
    const std::vector<Tensor> arguments = inputs(*reference, run);
    const std::vector<Tensor> expected = interpreter::run(*reference, arguments);
    for (const int threads : {1, 3}) {
      ASSERT_TRUE(all_close(compiled.run(arguments, threads), expected, tolerance))
          << "run " << run << " on " << threads << " threads of\n"
          << print(*module_);
    }
  }
}

void KernelTest::expect_agreement(const Graph& graph, const std::vector<SymbolSizes>& sizes, Tolerance tolerance) {
  const Inputs inputs = [&](const ir::Module& module, int run) { return random_inputs(module, sizes[run], run); };
  expect_agreement(graph, static_cast<int>(sizes.size()), inputs, tolerance);
}

void KernelTest::expect_same_bits_on_any_threads(const Graph& graph, const std::vector<SymbolSizes>& sizes) {
  module_ = build_module(graph);
  const CompiledModule compiled(*module_, *backends::cpu::make_cpu_backend(target_named(GetParam())));
  module_->initializer = nullptr;
  for (const SymbolSizes& run : sizes) {
    const std::vector<Tensor> arguments = random_inputs(*module_, run);
    const std::vector<Tensor> alone = compiled.run(arguments, 1);
    for (const int threads : {2, 3, 7, 16}) {
      const std::vector<Tensor> shared = compiled.run(arguments, threads);
      EXPECT_TRUE(shared == alone) << threads << " threads at the sizes " << testing::PrintToString(run) << ": "
                                   << all_close(shared, alone, exactly).message();
    }
  }
}

std::vector<SymbolSizes> KernelTest::draw_sizes(int count, const std::map<std::string, Range>& ranges) {
  std::vector<SymbolSizes> sizes(count);
  for (SymbolSizes& run : sizes) {
    for (const auto& [name, range] : ranges) run[name] = draw(range.min, range.max);
  }
  return sizes;
}

}  // namespace onnxc::test
