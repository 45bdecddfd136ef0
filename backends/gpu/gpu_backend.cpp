#include "backends/gpu/gpu_backend.h"

#include <fnmatch.h>

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/gpu/cuda/images.h"
#include "backends/gpu/cuda/nvrtc.h"
#include "backends/gpu/passes/pipeline.h"
#include "backends/gpu/passes/placement.h"
#include "backends/kernel/kernel_families.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "passes/precision/precision.h"

namespace onnxc::backends::gpu {
namespace {

constexpr int first_architecture_with_tensor_cores = 80;

KernelOptions kernel_options(const GpuOptions& options, const Settings& settings) {
  const bool cuda = options.device == "cuda";
  const bool has_tensor_cores =
      cuda ? settings.architectures.front() >= first_architecture_with_tensor_cores : settings.emulate_tensor_cores;
  return {.dialect = cuda ? Dialect::cuda : Dialect::opencl,
          .precision = options.precision.compute,
          .keeps_precision = passes::keeps_precision(options.precision),
          .tensor_cores = has_tensor_cores};
}

/// Sends each node to the device's generators or to the CPU's, and numbers the kernels of both in one list.
class GpuBackend final : public Backend {
 public:
  explicit GpuBackend(const GpuOptions& options)
      : settings_(read_settings(options)),
        kernel_options_(kernel_options(options, settings_)),
        fallback_(options.fallback),
        host_(cpu::make_cpu_backend(options.triple, options.cpu)),
        device_(kernel_options_),
        machine_(host_->machine()) {
    machine_.device = options.device;
    machine_.device_id = options.device_id;
  }

  [[nodiscard]] const Machine& machine() const override { return machine_; }
  [[nodiscard]] Machine needed_machine() const override {
    Machine needed = machine_;
    needed.features = host_->needed_machine().features;
    return needed;
  }
  [[nodiscard]] passes::Pipeline lowering() const override { return gpu_lowering(kernel_options_); }

  std::vector<Placement> place(const ir::Module& module) override {
    const PlacementRules rules{[&](const ir::Node& node) { return obstacle(node); }, needs_device, fallback_,
                               settings_.keep_small_clusters};
    std::vector<Placement> placements;
    for (const auto& [node, reason] : place_nodes(module, rules)) {
      on_device_[node] = reason.empty();
      placements.push_back({node->function().name(), std::string(ir::name_of(node->operation())),
                            names_of(node->origins()), reason.empty(), reason});
    }
    return placements;
  }

  KernelLaunch add_kernel(const ir::Node& node) override {
    const bool on_device = is_on_device(node);
    const auto add_to_device = [this](const ir::Node& member) { return device_.add(member); };
    return numbered(on_device ? families_.launch_for(node, add_to_device) : host_->add_kernel(node), on_device);
  }

  std::optional<KernelLaunch> add_joint_kernel(const ir::Node& first, const ir::Node& second) override {
    if (!is_on_device(first) || !is_on_device(second)) return std::nullopt;
    const std::optional<KernelLaunch> launch = device_.add_joint(first, second);
    return launch ? std::optional(numbered(*launch, true)) : std::nullopt;
  }

  [[nodiscard]] std::vector<KernelInfo> kernels() const override {
    const std::vector<KernelInfo> host_kernels = host_->kernels();
    std::vector<KernelInfo> kernels(numbers_.size());
    for (const auto& [key, number] : numbers_) {
      kernels[number] = (key.first ? device_.kernels() : host_kernels)[key.second];
      kernels[number].on_device = key.first;
    }
    return kernels;
  }

  [[nodiscard]] std::vector<std::string> emit(CodeForm form, const std::string& symbol_prefix,
                                              int jobs) const override {
    if (form == CodeForm::source) return {device_.source()};
    return host_->emit(form, symbol_prefix, jobs);
  }

  [[nodiscard]] std::vector<DeviceImage> emit_for_device(int jobs) const override {
    if (kernel_options_.dialect == Dialect::cuda) return compile_for_cuda(device_, settings_, jobs);
    if (device_.kernels().empty()) return {};
    return {{"source", device_.source()}};
  }

  [[nodiscard]] std::string fingerprint() const override {
    const std::string host = host_->fingerprint();
    if (host.empty() && !host_->kernels().empty()) return {};
    const std::optional<Nvrtc> nvrtc = kernel_options_.dialect == Dialect::cuda ? Nvrtc::find() : std::nullopt;
    return fmt::format("{} nvrtc {} spills {} host {}\n{}{}",
                       join(settings_.architectures, ",", [](int number) { return std::to_string(number); }),
                       nvrtc ? nvrtc->version() : 0, !settings_.forbid_spills, host.size(), host,
                       device_.fingerprint());
  }

 private:
  [[nodiscard]] bool is_on_device(const ir::Node& node) const {
    const auto placed = on_device_.find(&node);
    return placed == on_device_.end() ? !obstacle(node) : placed->second;
  }

  KernelLaunch numbered(KernelLaunch launch, bool on_device) {
    launch.kernel = numbers_.try_emplace({on_device, launch.kernel}, std::ssize(numbers_)).first->second;
    launch.on_device = on_device;
    for (KernelLaunch& next : launch.further) next = numbered(std::move(next), on_device);
    return launch;
  }

  [[nodiscard]] std::optional<std::string> obstacle(const ir::Node& node) const {
    if (needs_device(node)) return std::nullopt;
    for (const std::string& pattern : settings_.on_cpu) {
      const auto matches = [&](const std::string& name) { return fnmatch(pattern.c_str(), name.c_str(), 0) == 0; };
      if (std::ranges::any_of(node.origins(), matches, &ir::Origin::name)) return "the back-end option on_cpu names it";
    }
    return obstacle_to_device(node);
  }

  const Settings settings_;
  const KernelOptions kernel_options_;
  const bool fallback_;
  const std::unique_ptr<Backend> host_;
  KernelSet device_;
  kernel::KernelFamilies families_;
  Machine machine_;
  std::unordered_map<const ir::Node*, bool> on_device_;
  /// From whether a kernel is the device's and its number there, to its number here.
  std::map<std::pair<bool, int64_t>, int64_t> numbers_;
};

}  // namespace

std::unique_ptr<Backend> make_gpu_backend(const GpuOptions& options) {
  ONNXC_ASSERT(options.device == "cuda" || options.device == "opencl");
  return std::make_unique<GpuBackend>(options);
}

}  // namespace onnxc::backends::gpu
