#include "backends/gpu/settings.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "backends/gpu/devices.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends::gpu {
namespace {

/// The first with all the tensor-core instructions that the kernels use. Its PTX serves all later GPUs.
constexpr std::string_view default_architecture = "sm_80";

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> items(1);
  for (const char character : text) {
    if (character == ',') {
      items.emplace_back();
    } else {
      items.back() += character;
    }
  }
  return items;
}

std::optional<std::string> architecture_of_device(int64_t id) {
  for (const DeviceInfo& device : list_cuda_devices()) {
    if (device.id == id) return device.architecture;
  }
  return std::nullopt;
}

int parse_architecture(std::string_view name) {
  int number = 0;
  if (name.starts_with("sm_")) {
    const char* end = std::from_chars(name.data() + 3, name.data() + name.size(), number).ptr;
    // The kernels use none of the instructions that these suffixes allow.
    const std::string_view suffix(end, name.data() + name.size());
    if (number > 0 && (suffix.empty() || suffix == "a" || suffix == "f")) return number;
  }
  throw UsageError(quote(name) + " is not a CUDA architecture", "write arch=sm_90, arch=sm_80,sm_90 or arch=native");
}

std::vector<int> read_architectures(const GpuOptions& options) {
  const auto given = options.options.find("arch");
  if (given == options.options.end()) {
    return {parse_architecture(architecture_of_device(options.device_id).value_or(std::string(default_architecture)))};
  }
  std::set<int> numbers;
  for (const std::string& name : split_at_commas(given->second)) {
    const std::optional<std::string> resolved = name == "native" ? architecture_of_device(options.device_id) : name;
    if (!resolved) {
      throw UserError(fmt::format("arch=native: this machine has no CUDA device {}", options.device_id),
                      "name an architecture, such as arch=sm_90");
    }
    numbers.insert(parse_architecture(*resolved));
  }
  return {numbers.begin(), numbers.end()};
}

bool read_flag(const GpuOptions& options, const std::string& key) {
  const auto given = options.options.find(key);
  if (given == options.options.end() || given->second == "0" || given->second == "false") return false;
  if (given->second == "1" || given->second == "true") return true;
  throw UsageError(fmt::format("the back-end option {} must be 0 or 1, not {}", key, quote(given->second)));
}

}  // namespace

Settings read_settings(const GpuOptions& options) {
  const bool cuda = options.device == "cuda";
  std::set<std::string> known{"keep_small_clusters", "on_cpu", cuda ? "forbid_spills" : "emulate_tensor_cores"};
  if (cuda) known.insert("arch");
  for (const auto& [key, value] : options.options) {
    if (known.contains(key)) continue;
    throw UsageError(fmt::format("the {} back end has no option {}", options.device, quote(key)),
                     "its options are: " + join(known, ", ", std::identity()));
  }
  Settings settings{.keep_small_clusters = read_flag(options, "keep_small_clusters"),
                    .forbid_spills = read_flag(options, "forbid_spills"),
                    .emulate_tensor_cores = read_flag(options, "emulate_tensor_cores")};
  if (options.options.contains("on_cpu")) settings.on_cpu = split_at_commas(options.options.at("on_cpu"));
  if (cuda) settings.architectures = read_architectures(options);
  return settings;
}

}  // namespace onnxc::backends::gpu
