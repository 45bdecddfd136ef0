#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <unordered_map>

#include "backends/cpu/kernels/concat.h"
#include "backends/cpu/kernels/decision_trees.h"
#include "backends/cpu/kernels/direct_parts.h"
#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/sampling.h"
#include "backends/cpu/passes/pipeline.h"
#include "backends/cpu/target/used_extensions.h"
#include "backends/kernel/kernel_families.h"
#include "backends/llvm/machine_code.h"
#include "compiler/support/error.h"
#include "compiler/support/parallel.h"

namespace onnxc::backends::cpu {
namespace {

/// Kernel IR values in one object file: enough to pay for setting up LLVM, and few enough to spread over threads.
/// It does not depend on the number of threads, so that neither does the artifact.
constexpr int32_t values_per_object = 1500;

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(CpuTarget target) : target_(std::move(target)), microkernels_(target_.lanes) {}

  [[nodiscard]] const Machine& machine() const override { return target_.machine; }

  [[nodiscard]] Machine needed_machine() const override {
    UsedExtensions used = used_;
    for (const kernel::Routine& routine : microkernels_.routines()) used.add(routine);
    return used.machine_for(target_);
  }

  [[nodiscard]] passes::Pipeline lowering() const override { return cpu_lowering(target_); }

  KernelLaunch add_kernel(const ir::Node& node) override {
    return families_.launch_for(node, [this](const ir::Node& member) { return add_routine(member); });
  }

  [[nodiscard]] std::vector<KernelInfo> kernels() const override { return kernels_; }

  [[nodiscard]] std::vector<std::string> emit(CodeForm form, const std::string& symbol_prefix,
                                              int jobs) const override {
    const std::vector<kernel::Routine> routines = all_routines();
    std::vector<size_t> starts{0};
    for (int32_t values = 0, k = 0; form == CodeForm::object && k + 1 < std::ssize(routines); ++k) {
      if ((values += routines[k].value_count) < values_per_object) continue;
      starts.push_back(k + 1);
      values = 0;
    }
    std::vector<std::string> outputs(starts.size());
    starts.push_back(routines.size());
    const Machine machine = needed_machine();
    parallel_for(std::ssize(outputs), jobs, [&](int64_t k) {
      const auto part = std::span(routines).subspan(starts[k], starts[k + 1] - starts[k]);
      outputs[k] = compile_routines(part, machine, symbol_prefix, form);
    });
    return outputs;
  }

  [[nodiscard]] std::string fingerprint() const override {
    std::string bytes = "cpu";
    for (const kernel::Routine& routine : all_routines()) {
      const std::string structure = structure_of(routine);
      bytes += fmt::format(" {} {} {}", routine.name, structure.size(), structure);
    }
    return bytes;
  }

 private:
  KernelLaunch add_routine(const ir::Node& node) {
    kernel::Frame frame(node);
    const std::string kind = generate(frame);
    kernel::Routine routine = frame.finish();
    const auto [known, added] = by_structure_.try_emplace(structure_of(routine), std::ssize(kernels_));
    if (added) {
      routine.name = fmt::format("{}_{}", kind, kernels_.size());
      kernels_.push_back({routine.name, kind});
      used_.add(routine);
      routines_.push_back(std::move(routine));
    }
    frame.launch().kernel = known->second;
    return std::move(frame.launch());
  }

  [[nodiscard]] std::vector<kernel::Routine> all_routines() const {
    std::vector<kernel::Routine> routines = microkernels_.routines();
    routines.insert(routines.end(), routines_.begin(), routines_.end());
    return routines;
  }

  /// Returns the kind of the kernel.
  std::string generate(kernel::Frame& frame) {
    const ir::Node& node = frame.node();
    if (node.as<ir::PackedMatMul>() != nullptr || node.as<ir::PackedConv>() != nullptr) {
      generate_contraction(frame, target_, microkernels_);
      return node.as<ir::PackedConv>() != nullptr ? "conv" : "matmul";
    }
    if (node.as<ir::DirectMatMul>() != nullptr) {
      generate_direct_matmul(frame, target_, microkernels_);
      return "matmul";
    }
    if (node.as<ir::PlanarConv>() != nullptr) {
      generate_planar_conv(frame, target_, microkernels_);
      return "conv";
    }
    if (node.as<ir::FusedAttention>() != nullptr) {
      generate_attention(frame, target_, microkernels_);
      return "attention";
    }
    if (node.as<ir::Bands>() != nullptr) {
      generate_bands(frame, [&](const ir::Node& part) {
        const KernelLaunch launch = add_kernel(part);
        return std::pair(launch, kernels_[launch.kernel].name);
      });
    } else if (node.as<ir::Compute>() != nullptr) {
      generate_compute(frame, target_);
    } else if (node.as<ir::Resample>() != nullptr) {
      generate_resample(frame, target_);
    } else if (node.as<ir::SamplePoints>() != nullptr) {
      generate_sample_points(frame, target_);
    } else if (node.as<ir::DecisionTrees>() != nullptr) {
      generate_decision_trees(frame, target_);
    } else if (node.as<ir::Scatter>() != nullptr) {
      generate_scatter(frame, target_);
    } else if (node.as<ir::Concat>() != nullptr) {
      generate_concat(frame);
    } else if (node.as<ir::Scan>() != nullptr) {
      generate_scan(frame, target_);
    } else if (node.as<ir::Sort>() != nullptr || node.as<ir::TopK>() != nullptr) {
      generate_top_k(frame, target_);
    } else if (node.as<ir::ArgReduce>() != nullptr) {
      generate_arg_reduce(frame, target_);
    } else if (node.as<ir::TruePositions>() != nullptr) {
      generate_true_positions(frame);
    } else if (node.as<ir::SuppressBoxes>() != nullptr) {
      generate_suppression(frame, target_);
    } else if (node.as<ir::Fourier>() != nullptr || node.as<ir::Fft>() != nullptr) {
      generate_fourier(frame, target_);
    } else {
      bug("there is no CPU kernel for {}", name_of(node.operation()));
    }
    return std::string(name_of(node.operation()));
  }

  CpuTarget target_;
  Microkernels microkernels_;
  kernel::KernelFamilies families_;
  std::vector<KernelInfo> kernels_;
  std::vector<kernel::Routine> routines_;
  UsedExtensions used_;
  std::unordered_map<std::string, int64_t> by_structure_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const CpuTarget& target) { return std::make_unique<CpuBackend>(target); }

std::unique_ptr<Backend> make_cpu_backend(const std::string& triple, const std::string& cpu) {
  return make_cpu_backend(describe_cpu(triple, cpu));
}

}  // namespace onnxc::backends::cpu
