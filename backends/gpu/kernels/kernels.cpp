#include "backends/gpu/kernels/kernels.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/kernels/generators.h"
#include "backends/gpu/kernels/reductions.h"
#include "compiler/ir/classify.h"
#include "compiler/support/error.h"
#include "passes/fuse/fuse.h"
#include "passes/lower/exact_float_sums.h"
#include "passes/lower/layouts.h"
#include "passes/lower/lower_attention.h"
#include "passes/lower/pack_contractions.h"
#include "passes/lower/split_weights.h"
#include "passes/lower/to_formulas.h"
#include "passes/simplify/prune_signatures.h"
#include "passes/simplify/simplify.h"

namespace onnxc::backends::gpu {
namespace {

/// OpenCL promises a kernel 1,024 bytes of parameters, of which each buffer takes 16.
constexpr int64_t most_concatenated = 32;

bool split_wide_concats(ir::Function& function) {
  return function.rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
    const auto* concat = node.as<ir::Concat>();
    ir::Values parts = node.operands();
    if (concat == nullptr || std::ssize(parts) <= most_concatenated) return std::nullopt;
    while (std::ssize(parts) > most_concatenated) {
      ir::Values groups;
      for (auto first = parts.begin(); first != parts.end();) {
        const auto last = first + std::min(most_concatenated, parts.end() - first);
        groups.push_back(function.make(*concat, {std::exchange(first, last), last}));
      }
      parts = std::move(groups);
    }
    return ir::Values{function.make(*concat, parts)};
  });
}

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
  return std::nullopt;
}

}  // namespace

passes::Pipeline gpu_lowering(const KernelOptions& options) {
  using namespace passes;
  const auto at_run_time = [](std::function<bool(ir::Function&)> pass) {
    return on_each_function(
        [pass = std::move(pass)](ir::Function& f) { return &f != f.module().initializer && pass(f); });
  };
  const TargetFacts facts{.lanes = panel_width, .panels = {panel_width}, .reads_blocks = true};
  const auto split_reductions = [blocks = options.wanted_blocks](ir::Function& function) {
    return split_long_reductions(function, blocks);
  };
  return {
      {"lower-attention", on_each_function(lower_attention)},
      {"exact-float-sums", on_each_function(use_exact_float_sums)},
      {"pack-contractions", on_each_function([facts](auto& f) { return pack_contractions(f, facts); })},
      {"propagate-layouts", propagate_layouts},
      {"simplify", on_each_function(simplify)},
      {"split-weights", split_weights, true},
      {"prune-signatures", prune_signatures},
      {"split-concats", at_run_time(split_wide_concats), true},
      {"to-formulas", at_run_time(to_formulas), true},
      {"fuse", at_run_time(fuse)},
      {"split-reductions", at_run_time(split_reductions)},
  };
}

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
