#pragma once

#include "backends/gpu/kernels/thread_block.h"

namespace onnxc::backends::gpu {

/// Writes a kernel for the block's node, whose result is not always empty, and sets its grid.
struct Generator {
  /// As in KernelInfo.
  std::string kind;
  std::function<void(ThreadBlock&)> generate;
};

/// One way to compute a node. A run takes the first of the node's methods that suits its sizes. The last suits all.
struct Method {
  /// They run in turn, and may hand data over in scratch memory.
  std::vector<Generator> kernels;
  /// 0 or 1. It must not depend on the length of a cache, or decoding would not replay one graph.
  Dim suits = 1;
  /// Whether the block's IndexBound covers all that the kernels do with sizes, so that they may use 32 bits.
  bool bounds_indices = true;
};

/// The columns in a panel of quantized weights. Other weights have panels of one column: they are stored transposed.
inline constexpr int64_t block_panel_width = 16;
/// Up to this many rows of a product, or queries of an attention, each has blocks to itself.
inline constexpr int64_t most_single_rows = 4;

/// For PackedMatMul and PackedConv.
std::vector<Method> contraction_methods(const ir::Node& node, const KernelOptions& options);
std::vector<Method> attention_methods(const ir::Node& node, const KernelOptions& options);

/// Stores a formula of the node's operands at `target`.
void generate_formula(ThreadBlock& block, const ir::Compute& compute, const Value& target);
void generate_scatter(ThreadBlock& block);
/// Whether two scatters in place may run at the same time, each with a thread for every update.
bool can_join_scatters(const ir::Node& first, const ir::Node& second);
/// The block's node has the buffers of both.
void generate_joint_scatters(ThreadBlock& block, const ir::Node& first, const ir::Node& second);
void generate_scan(ThreadBlock& block);
void generate_sort(ThreadBlock& block);
void generate_suppression(ThreadBlock& block);

}  // namespace onnxc::backends::gpu
