#include "backends/program/ports.h"

#include <algorithm>

#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

Ports parts_of(const std::vector<std::string>& names, const ir::Values& values) {
  Ports ports;
  for (const std::string& name : names) ports.push_back({{std::ssize(ports), 1, values.at(ports.size()).type()}, name});
  return ports;
}

bool is_single_map(const ir::Type& type) { return type.container == ir::Container::maps && type.rank() == 1; }

Ports bundled(const Ports& parts, const std::vector<ir::Bundle>& bundles) {
  Ports ports;
  for (int64_t k = 0; k < std::ssize(parts); k += ports.back().part_count) {
    const auto bundle = std::ranges::find(bundles, k, &ir::Bundle::first_part);
    ports.push_back(bundle == bundles.end() ? parts[k] : NamedPort{*bundle, parts[k].name});
    if (!is_single_map(ports.back().type)) continue;
    const ir::Type& values = parts[k + 1].type;
    ports.back().map_values = values.rank() == 2 ? ElementType::string : values.element;
  }
  return ports;
}

Ports first_of(Ports ports, size_t left_out) {
  ports.resize(ports.size() - left_out);
  return ports;
}

}  // namespace

Ports state_ports(const Variant& variant) {
  Ports ports;
  for (const passes::RetainedTensor& state : variant.states) {
    ports.push_back({{state.parameter, 1, {state.element, state.shape}}, state.name});
  }
  return ports;
}

Ports program_inputs(const Variant& variant) {
  const size_t buffers = std::ranges::count(variant.states, true, &passes::RetainedTensor::has_buffer);
  const ir::Module& module = *variant.module;
  Ports ports = first_of(parts_of(module.input_names, module.entry->parameters()), variant.states.size() + buffers);
  for (const NamedPort& state : state_ports(variant)) ports.push_back(state);
  return ports;
}

Ports program_outputs(const Variant& variant) {
  Ports ports = parts_of(variant.module->output_names, variant.module->entry->results());
  auto port = ports.end() - std::ssize(variant.states);
  for (const passes::RetainedTensor& state : variant.states) (port++)->type.shape = state.next_shape;
  return ports;
}

Ports fed_parts(const Variant& variant) {
  return first_of(program_inputs(variant), variant.loaded_inputs + variant.states.size());
}

Ports given_parts(const Variant& variant) { return first_of(program_outputs(variant), variant.states.size()); }
Ports caller_inputs(const Variant& variant) { return bundled(fed_parts(variant), variant.module->input_bundles); }
Ports caller_outputs(const Variant& variant) { return bundled(given_parts(variant), variant.module->output_bundles); }

std::string describe_type(const ir::Type& type) {
  using enum ir::Container;
  const std::string_view element = long_name(type.element);
  if (is_single_map(type)) return fmt::format("a map from {}", element);
  if (type.container == maps) return fmt::format("a sequence of maps from {} to float32", element);
  if (type.container == sequence || type.container == optional_sequence) {
    return fmt::format("{} sequence of {}", type.container == sequence ? "a" : "an optional", element);
  }
  return fmt::format("{}{} {}", type.container == tensor ? "" : "an optional ", element, to_string(type.shape));
}

}  // namespace onnxc::backends
