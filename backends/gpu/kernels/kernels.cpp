#include "backends/gpu/kernels/kernels.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/kernels/generators.h"
#include "compiler/ir/classify.h"
#include "compiler/support/error.h"

namespace onnxc::backends::gpu {
namespace {

struct Generator {
  std::string kind;
  void (*generate)(ThreadBlock&);
};

std::optional<Generator> generator_for(const ir::Node& node) {
  if (node.as<ir::Compute>() != nullptr) return Generator{"compute", generate_compute};
  if (node.as<ir::PackedMatMul>() != nullptr) return Generator{"matmul", generate_contraction};
  if (node.as<ir::PackedConv>() != nullptr) return Generator{"conv", generate_contraction};
  if (node.as<ir::FusedAttention>() != nullptr) return Generator{"attention", generate_attention};
  if (node.as<ir::Scatter>() != nullptr) return Generator{"scatter", generate_scatter};
  if (node.as<ir::Scan>() != nullptr) return Generator{"scan", generate_scan};
  if (node.as<ir::Sort>() != nullptr) return Generator{"sort", generate_sort};
  if (node.as<ir::SuppressBoxes>() != nullptr) return Generator{"suppress_boxes", generate_suppression};
  return std::nullopt;
}

}  // namespace

std::optional<std::string> obstacle_to_device(const ir::Node& node) {
  if (!generator_for(node)) return fmt::format("there is no GPU kernel for {}", name_of(node.operation()));
  if (ir::is_any_of<ir::Scatter, ir::Scan, ir::Sort>(node.operation()) && bit_width(node.operand(0).element()) < 8) {
    return fmt::format("there is no GPU kernel for {} on {}", name_of(node.operation()),
                       long_name(node.operand(0).element()));
  }
  return std::nullopt;
}

bool needs_device(const ir::Node& node) { return ir::is_any_of<ir::PackedMatMul, ir::PackedConv>(node.operation()); }

KernelLaunch KernelSet::add(const ir::Node& node) {
  const std::optional<Generator> generator = generator_for(node);
  ONNXC_ASSERT(generator);
  ThreadBlock block(node, options_);
  if (node.result().type().element_count() != 0) generator->generate(block);
  KernelLaunch& launch = block.frame().launch();
  std::string text = print_kernel(block.frame().finish(), launch, block.shape(), options_.dialect);
  const int64_t threads = block.shape().threads;
  const auto [known, added] = by_text_.try_emplace(fmt::format("{}{}", threads, text), std::ssize(kernels_));
  if (added) {
    kernels_.push_back({fmt::format("gpu_{}_{}", generator->kind, kernels_.size()), generator->kind, true, threads});
    texts_.push_back(std::move(text));
  }
  launch.kernel = known->second;
  return std::move(launch);
}

std::string KernelSet::source(std::span<const int64_t> kernels) const {
  std::string text(prelude(options_.dialect));
  for (const int64_t k : kernels)
    text += fmt::format("\nKERNEL({}) {}{}", kernels_[k].threads_per_block, kernels_[k].name, texts_[k]);
  return text;
}

std::string KernelSet::source() const { return source(identity_permutation(std::ssize(kernels_))); }

}  // namespace onnxc::backends::gpu
