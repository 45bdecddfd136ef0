#include "backends/gpu/kernels/kernels.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/kernels/generators.h"
#include "compiler/ir/classify.h"
#include "compiler/ir/module.h"
#include "compiler/support/error.h"

namespace onnxc::backends::gpu {
namespace {

void generate_compute(ThreadBlock& block) {
  generate_formula(block, *block.node().as<ir::Compute>(), block.frame().result());
}

std::vector<Method> only(const char* kind, std::function<void(ThreadBlock&)> generate, bool bounds_indices) {
  return {Method{{Generator{kind, std::move(generate)}}, 1, bounds_indices}};
}

std::vector<Method> methods_for(const ir::Node& node, const KernelOptions& options) {
  if (node.result().type().element_count() == 0) return only("compute", [](ThreadBlock& /*block*/) {}, false);
  if (ir::is_contraction(node.operation())) return contraction_methods(node, options);
  if (node.as<ir::FusedAttention>() != nullptr) return attention_methods(node, options);
  if (node.as<ir::Compute>() != nullptr) return only("compute", generate_compute, true);
  if (node.as<ir::Scatter>() != nullptr) return only("scatter", generate_scatter, true);
  if (node.as<ir::Scan>() != nullptr) return only("scan", generate_scan, false);
  if (node.as<ir::Sort>() != nullptr) return only("sort", generate_sort, false);
  ONNXC_ASSERT(node.as<ir::SuppressBoxes>() != nullptr);
  return only("suppress_boxes", generate_suppression, false);
}

/// Whether the ranges of a launch's sizes leave it open that its indices fit in 32 bits.
bool is_open(const KernelLaunch& launch) {
  const auto is_unbounded = [](const Dim& size) { return !size.is_constant() && size.range().max > UINT32_MAX; };
  return is_unbounded(launch.blocks[0]) || std::ranges::any_of(launch.scalars, is_unbounded);
}

/// 1 in the runs in which the block's kernel may have small indices.
Dim has_small_indices(ThreadBlock& block) {
  IndexBound& bound = block.index_bound();
  const KernelLaunch& launch = block.frame().launch();
  for (const Dim& scalar : launch.scalars) {
    if (counts_as_size(scalar.range())) bound.cover(scalar);
  }
  for (const Dim& size : {launch.blocks[0], launch.scratch_bytes, block.node().result().type().element_count()})
    bound.cover(size);
  for (const ir::Value operand : block.node().operands()) bound.cover(operand.type().element_count());
  return bound.is_small();
}

}  // namespace

// The GPUs from sm_80 on that have the least give a block 99 KB, and OpenCL promises 32 KB.
int64_t KernelOptions::shared_budget() const {
  if (copies_asynchronously()) return 99 << 10;
  return dialect == Dialect::cuda || tensor_cores ? most_static_shared_bytes : 32 << 10;
}

ElementType KernelOptions::precision_of(const ir::Node& node) const {
  const bool exempt = keeps_precision && std::ranges::any_of(node.origins(), keeps_precision, &ir::Origin::name);
  return tensor_cores && !exempt ? precision : ElementType::f32;
}

std::optional<std::string> obstacle_to_device(const ir::Node& node) {
  if (!ir::is_any_of<ir::Compute, ir::PackedMatMul, ir::PackedConv, ir::FusedAttention, ir::Scatter, ir::Scan, ir::Sort,
                     ir::SuppressBoxes>(node.operation())) {
    return fmt::format("there is no GPU kernel for {}", name_of(node.operation()));
  }
  if (ir::is_any_of<ir::Scatter, ir::Scan, ir::Sort>(node.operation()) && bit_width(node.operand(0).element()) < 8) {
    return fmt::format("there is no GPU kernel for {} on {}", name_of(node.operation()),
                       long_name(node.operand(0).element()));
  }
  return std::nullopt;
}

bool needs_device(const ir::Node& node) { return ir::is_any_of<ir::PackedMatMul, ir::PackedConv>(node.operation()); }

/// A kernel that has been generated, and can be printed with either kind of indices.
struct KernelSet::Draft {
  std::string kind;
  kernel::Routine routine;
  KernelLaunch launch;
  KernelShape shape;
  bool is_open;
};

void KernelSet::print(const std::vector<Draft>& drafts, Indices indices, const Dim& chosen,
                      std::vector<KernelLaunch>& launches) {
  if (chosen == 0) return;
  Dim scratch_bytes;
  for (const Draft& draft : drafts) scratch_bytes = max(scratch_bytes, draft.launch.scratch_bytes);
  for (const auto& [kind, routine, launch, shape, open] : drafts) {
    std::string text = print_kernel(routine, launch, shape, options_.dialect, open ? indices : Indices::exact);
    const int64_t shared_bytes = shape.dynamic_shared_bytes(options_.dialect);
    const auto [known, added] =
        by_text_.try_emplace(fmt::format("{} {}{}", shape.threads, shared_bytes, text), std::ssize(kernels_));
    if (added) {
      kernels_.push_back({fmt::format("gpu_{}_{}", kind, kernels_.size()), kind, true, shape.threads, shared_bytes});
      texts_.push_back(std::move(text));
    }
    KernelLaunch& printed = launches.emplace_back(launch);
    printed.kernel = known->second;
    printed.scratch_bytes = scratch_bytes;
    for (Dim* size : {printed.blocks.data(), &printed.flops}) *size = *size * chosen;
  }
}

// A run whose sizes are too large for the method that suits it falls to the last one, with exact indices.
KernelLaunch KernelSet::add(const ir::Node& node, const std::vector<Method>& methods) {
  std::vector<KernelLaunch> launches;
  Dim undecided = 1;
  for (const Method& method : methods) {
    if (min(undecided, method.suits) == 0) continue;
    std::vector<Draft> drafts;
    // An OpenCL driver builds every kernel at each load, so that a second of each would be too dear.
    Dim fits = method.bounds_indices && options_.dialect == Dialect::cuda ? 1 : 0;
    for (const Generator& generator : method.kernels) {
      ThreadBlock block(node, options_);
      generator.generate(block);
      const bool open = is_open(block.frame().launch());
      if (open && fits != 0) fits = min(fits, has_small_indices(block));
      drafts.push_back({generator.kind, block.frame().finish(), block.frame().launch(), block.shape(), open});
    }
    const bool small = fits != 0 && std::ranges::any_of(drafts, &Draft::is_open);
    const Dim possible = small ? min(method.suits, fits) : method.suits;
    print(drafts, small ? Indices::small : Indices::exact, min(undecided, possible), launches);
    undecided = min(undecided, 1 - possible);
    if (&method == &methods.back()) print(drafts, Indices::exact, undecided, launches);
  }
  KernelLaunch first = std::move(launches.front());
  first.further.assign(launches.begin() + 1, launches.end());
  return first;
}

KernelLaunch KernelSet::add(const ir::Node& node) { return add(node, methods_for(node, options_)); }

std::optional<KernelLaunch> KernelSet::add_joint(const ir::Node& first, const ir::Node& second) {
  if (!can_join_scatters(first, second)) return std::nullopt;
  ir::Module module;
  ir::Function& function = module.add_function("both");
  for (const ir::Values& values : {first.operands(), first.results(), second.operands()}) {
    for (const ir::Value value : values) function.add_parameter(value.type());
  }
  const ir::Compute like_second{second.result().shape(), ir::Expr::constant(second.result().element(), 0)};
  const auto generate = [&](ThreadBlock& block) { generate_joint_scatters(block, first, second); };
  return add(function.make(like_second, function.parameters()).node(), only("scatter", generate, true));
}

std::string KernelSet::source(std::span<const int64_t> kernels) const {
  std::string text(prelude(options_.dialect));
  for (const int64_t k : kernels)
    text += fmt::format("\nKERNEL({}) {}{}", kernels_[k].threads_per_block, kernels_[k].name, texts_[k]);
  return text;
}

std::string KernelSet::source() const { return source(identity_permutation(std::ssize(kernels_))); }

}  // namespace onnxc::backends::gpu
