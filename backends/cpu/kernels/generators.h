#pragma once

#include "backends/cpu/kernels/microkernel.h"
#include "backends/cpu/target/cpu_target.h"
#include "backends/kernel/frame.h"

// Each generator writes the kernel for the frame's node, and fills in its launch.

namespace onnxc::backends::cpu {

void generate_compute(kernel::Frame& frame, const CpuTarget& target);
/// For PackedMatMul and PackedConv.
void generate_contraction(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels);
void generate_attention(kernel::Frame& frame, const CpuTarget& target, Microkernels& microkernels);

/// Makes the kernel for a node, and gives the name of its routine.
using PartMaker = std::function<std::pair<KernelLaunch, std::string>(const ir::Node&)>;
void generate_bands(kernel::Frame& frame, const PartMaker& make_part);

void generate_scatter(kernel::Frame& frame, const CpuTarget& target);
void generate_scan(kernel::Frame& frame, const CpuTarget& target);
/// For TopK and Sort.
void generate_top_k(kernel::Frame& frame, const CpuTarget& target);
void generate_arg_reduce(kernel::Frame& frame, const CpuTarget& target);
void generate_true_positions(kernel::Frame& frame);
void generate_suppression(kernel::Frame& frame, const CpuTarget& target);
/// For Fourier and Fft.
void generate_fourier(kernel::Frame& frame, const CpuTarget& target);

/// So many tasks for each thread that uneven speeds leave little waiting at the end.
inline Dim wanted_tasks() { return 16 * thread_count(); }

}  // namespace onnxc::backends::cpu
