#include "tests/backends/gpu/kernels/gpu_test.h"

#include <cstdlib>
#include <random>

#include "backends/gpu/passes/pipeline.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/interpreter/symbols.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/print.h"
#include "compiler/support/error.h"

namespace onnxc::test {
namespace {

/// Full of NaNs, so that an element that no thread writes shows.
Tensor unwritten(ElementType type, std::vector<int64_t> shape) {
  Tensor tensor = Tensor::uninitialized(type, std::move(shape));
  std::ranges::fill(tensor.mutable_bytes(), std::byte{0xFF});
  return tensor;
}

Tensor aligned_copy(const Tensor& source) {
  Tensor copy = Tensor::uninitialized(source.type(), source.shape());
  std::ranges::copy(source.bytes(), copy.mutable_bytes().begin());
  return copy;
}

std::span<std::byte> memory_of(const Tensor& tensor) {
  return {const_cast<std::byte*>(tensor.bytes().data()), tensor.bytes().size()};
}

}  // namespace

backends::gpu::Dialect dialect_under_test() {
  return std::getenv("ONNXC_TEST_OPENCL") != nullptr ? backends::gpu::Dialect::opencl : backends::gpu::Dialect::cuda;
}

std::vector<SymbolSizes> seeded_sizes(int count, const SymbolSizes& limits) {
  std::mt19937_64 random(1);
  std::vector<SymbolSizes> sizes(count);
  for (SymbolSizes& run : sizes) {
    for (const auto& [name, limit] : limits) run[name] = static_cast<int64_t>(random() % (limit + 1));
  }
  return sizes;
}

int seed_count() {
  const char* count = std::getenv("ONNXC_TEST_SEEDS");
  return count != nullptr ? std::stoi(count) : 1;
}

GpuProgram::GpuProgram(const Graph& graph, const backends::gpu::KernelOptions& options,
                       const passes::Pipeline& more_passes)
    : module_(build_module(graph)), kernels_(options), dialect_(options.dialect) {
  for (const passes::Pass& pass : passes::portable_passes()) pass.run(*module_);
  for (const passes::Pass& pass : gpu_lowering(options)) pass.run(*module_);
  for (const passes::Pass& pass : more_passes) pass.run(*module_);
  for (const auto& node : module_->entry->nodes()) {
    if (!ir::is_any_of<ir::Constant, ir::Reshape, ir::Check>(node->operation()))
      launches_.emplace(node.get(), kernels_.add(*node));
  }
}

std::vector<Tensor> GpuProgram::run(std::vector<Tensor> inputs) {
  if (!device_) device_ = load_kernels(kernels_, dialect_);
  for (const Tensor& weight : interpreter::run(*module_->initializer, {})) inputs.push_back(weight);
  interpreter::Symbols symbols;
  ir::ValueMap<Tensor> tensors;
  for (size_t k = 0; k < inputs.size(); ++k) {
    const ir::Value parameter = module_->entry->parameters()[k];
    tensors[parameter] = aligned_copy(inputs[k]);
    for (int64_t axis = 0; axis < parameter.rank(); ++axis) {
      if (!parameter.dim(axis).is_constant()) symbols.bind(parameter.dim(axis), inputs[k].shape()[axis]);
    }
  }
  // The failure word, and the counters after it.
  const Tensor word = Tensor::zeros(ElementType::i32, {1 << 10});
  last_launches_.clear();
  std::string failure;
  for (const auto& node : module_->entry->nodes()) {
    if (node->types().empty()) continue;
    const std::vector<int64_t> shape = symbols.values_of(node->result().shape());
    const auto* scatter = node->as<ir::Scatter>();
    const bool is_alias = node->as<ir::Reshape>() != nullptr || (scatter != nullptr && scatter->in_place);
    const Tensor& result = tensors[node->result()] = is_alias ? tensors.at(node->operand(0)).reshaped(shape)
                                                     : node->as<ir::Constant>() != nullptr
                                                         ? aligned_copy(node->as<ir::Constant>()->tensor)
                                                         : unwritten(node->result().element(), shape);
    if (!launches_.contains(node.get())) continue;
    std::vector<backends::KernelLaunch> launches = launches_.at(node.get()).further;
    launches.insert(launches.begin(), launches_.at(node.get()));
    Tensor scratch = unwritten(ElementType::u8, {0});
    for (const backends::KernelLaunch& launch : launches) {
      TestDevice::Call call{
          kernels_.kernels()[launch.kernel], symbols.value_of(launch.blocks[0]), {}, symbols.values_of(launch.scalars)};
      if (call.blocks == 0) continue;
      const int64_t scratch_bytes = symbols.value_of(launch.scratch_bytes);
      if (scratch_bytes != scratch.size()) scratch = unwritten(ElementType::u8, {scratch_bytes});
      for (const ir::Value operand : node->operands()) call.buffers.push_back(memory_of(tensors.at(operand)));
      call.buffers.insert(call.buffers.end(), {memory_of(result), memory_of(scratch), memory_of(word)});
      device_->run(call);
      last_launches_.emplace_back(launch.kernel, call.blocks);
      if (failure.empty() && word.at(0).as_int() != 0) failure = launch.failures.at(word.at(0).as_int() - 1);
    }
  }
  EXPECT_EQ(std::ranges::count(word.bytes().subspan(4), std::byte{0}), word.bytes().size() - 4) << "a counter is left";
  if (!failure.empty()) throw UserError(failure);
  std::vector<Tensor> outputs;
  for (const ir::Value result : module_->entry->results()) outputs.push_back(tensors.at(result));
  return outputs;
}

void GpuTest::expect_agreement_on(const Graph& graph, const std::vector<std::vector<Tensor>>& inputs,
                                  Tolerance tolerance) {
  const std::unique_ptr<ir::Module> reference = build_module(graph);
  GpuProgram program(graph, options_, more_passes_);
  for (size_t run = 0; run < inputs.size(); ++run) {
    ASSERT_TRUE(all_close(program.run(inputs[run]), interpreter::run(*reference, inputs[run]), tolerance))
        << "run " << run << " of\n"
        << print(program.module());
  }
}

void GpuTest::expect_agreement(const Graph& graph, const std::vector<SymbolSizes>& sizes, Tolerance tolerance) {
  const std::unique_ptr<ir::Module> module = build_module(graph);
  std::vector<std::vector<Tensor>> inputs;
  for (const SymbolSizes& run : sizes) inputs.push_back(random_inputs(*module, run, inputs.size()));
  expect_agreement_on(graph, inputs, tolerance);
}

}  // namespace onnxc::test
