#include "backends/artifact/ports.h"

#include <algorithm>

#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

Ports parts_of(const std::vector<std::string>& names, const ir::Values& values) {
  Ports ports;
  for (const std::string& name : names) ports.push_back({{std::ssize(ports), 1, values.at(ports.size()).type()}, name});
  return ports;
}

}  // namespace

Ports input_parts(const ir::Module& module) { return parts_of(module.input_names, module.entry->parameters()); }
Ports output_parts(const ir::Module& module) { return parts_of(module.output_names, module.entry->results()); }

Ports bundled(const Ports& parts, const std::vector<ir::Bundle>& bundles) {
  Ports ports;
  for (int64_t k = 0; k < std::ssize(parts); k += ports.back().part_count) {
    const auto bundle = std::ranges::find(bundles, k, &ir::Bundle::first_part);
    ports.push_back(bundle == bundles.end() ? parts[k] : NamedPort{*bundle, parts[k].name});
  }
  return ports;
}

std::string describe_type(const ir::Type& type) {
  using enum ir::Container;
  const std::string_view element = long_name(type.element);
  if (type.container == maps) return fmt::format("a sequence of maps from {} to float32", element);
  if (type.container == sequence || type.container == optional_sequence) {
    return fmt::format("{} sequence of {}", type.container == sequence ? "a" : "an optional", element);
  }
  return fmt::format("{}{} {}", type.container == tensor ? "" : "an optional ", element, to_string(type.shape));
}

}  // namespace onnxc::backends
