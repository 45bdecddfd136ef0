#include "backends/package/web/declarations.h"

#include <nlohmann/json.hpp>
#include <set>

#include "backends/package/target_files.h"
#include "backends/program/ports.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

/// A string literal in plain ASCII, which is safe in a comment too.
std::string literal(const std::string& text) {
  std::string safe;
  for (const char c : nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace))
    safe += c == '/' && safe.ends_with('*') ? "\\/" : std::string(1, c);
  return safe;
}

/// `generic` is the type of a tensor.
std::string type_of(const NamedPort& port, std::string_view generic) {
  using enum ir::Container;
  const std::string_view element = long_name(port.type.element);
  if (port.map_values)
    return fmt::format("ReadonlyMap<Element<\"{}\">, Element<\"{}\">>", element, long_name(port.map_values.value()));
  if (port.type.container == maps) return fmt::format("Map<Element<\"{}\">, number>[]", element);
  const bool is_sequence = port.type.container == sequence || port.type.container == optional_sequence;
  return fmt::format("{}<\"{}\">{}", generic, element, is_sequence ? "[]" : "");
}

std::string interface_of(std::string_view name, const Ports& ports, bool is_fed) {
  std::string text = fmt::format("\nexport interface {} {{\n", name);
  // A model may list one output twice.
  std::set<std::string> seen;
  for (const NamedPort& port : ports) {
    if (!seen.insert(port.name).second) continue;
    const bool is_optional = port.type.container == ir::Container::optional_tensor ||
                             port.type.container == ir::Container::optional_sequence;
    const std::string comment = literal(describe_type(port.type));
    text += fmt::format("  /** {} */\n  {}{}: {}{};\n", comment.substr(1, comment.size() - 2), literal(port.name),
                        is_optional && is_fed ? "?" : "", type_of(port, is_fed ? "TensorLike" : "Tensor"),
                        is_optional ? " | null" : "");
  }
  return text + "}\n";
}

}  // namespace

std::string typescript_declarations(const Variant& variant) {
  return std::string(loader_types_text()) + interface_of("Inputs", caller_inputs(variant), /*is_fed=*/true) +
         interface_of("Outputs", caller_outputs(variant), /*is_fed=*/false) +
         interface_of("State", state_ports(variant), /*is_fed=*/false);
}

}  // namespace onnxc::backends
