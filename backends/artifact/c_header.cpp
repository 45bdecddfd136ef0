#include "backends/artifact/c_header.h"

#include <array>

#include "backends/artifact/ports.h"
#include "backends/artifact/target_files.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

struct Declaration {
  std::string_view result;
  std::string_view name;
  std::string_view parameters;
};

constexpr std::string_view run_parameters =
    "onnxc_session* session, const onnxc_value* inputs, size_t input_count,\n"
    "    onnxc_value* outputs, size_t output_count, onnxc_error* error";

constexpr std::array<Declaration, 10> declarations{{
    {"const onnxc_model_info*", "get_info", "void"},
    {"onnxc_status", "load", "const onnxc_model_options* options, onnxc_model** model, onnxc_error* error"},
    {"void", "free_model", "onnxc_model* model"},
    {"onnxc_status", "create_session",
     "const onnxc_model* model, const onnxc_session_options* options,\n"
     "    onnxc_session** session, onnxc_error* error"},
    {"void", "free_session", "onnxc_session* session"},
    {"onnxc_status", "run", run_parameters},
    {"onnxc_status", "infer_outputs", run_parameters},
    {"onnxc_status", "set_profiling", "onnxc_session* session, int enabled, onnxc_error* error"},
    {"onnxc_status", "get_profile",
     "const onnxc_session* session, size_t launch, onnxc_launch_profile* profile,\n    onnxc_error* error"},
    {"int64_t", "get_threads", "const onnxc_session* session"},
}};

/// Plain ASCII that can neither open nor close a comment, and has no trigraph.
std::string for_comment(std::string_view text) {
  std::string safe;
  for (size_t k = 0; k < text.size(); ++k) {
    const auto byte = static_cast<unsigned char>(text[k]);
    const char before = safe.empty() ? ' ' : safe.back();
    const bool pairs =
        (before == '/' && byte == '*') || (before == '*' && byte == '/') || (before == '?' && byte == '?');
    safe += pairs || byte < ' ' || byte > '~' ? fmt::format("\\x{:02x}", byte) : std::string(1, text[k]);
  }
  return safe;
}

std::string list_values(std::string_view title, const Ports& ports) {
  std::string text = fmt::format(" *\n * {}:\n", title);
  for (size_t k = 0; k < ports.size(); ++k) {
    text += fmt::format(" *   {}  {}\n", k, for_comment(quote(ports[k].name) + "  " + describe_type(ports[k].type)));
  }
  return text;
}

}  // namespace

std::vector<std::string> exported_functions() {
  std::vector<std::string> names;
  for (const Declaration& declaration : declarations) names.emplace_back(declaration.name);
  return names;
}

std::string c_header(const ir::Module& module, const std::string& prefix) {
  std::string text = fmt::format("/* The interface of the model {}, written by onnx-compile.\n", prefix);
  text += list_values("Inputs", bundled(input_parts(module), module.input_bundles));
  text += list_values("Outputs", bundled(output_parts(module), module.output_bundles));
  text += fmt::format(" */\n#ifndef ONNXC_MODEL_{0}_H\n#define ONNXC_MODEL_{0}_H\n\n{1}\n", prefix, interface_text());
  text += "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n/* onnxc_api describes each of these. */\n";
  for (const auto& [result, name, parameters] : declarations) {
    text += fmt::format("{} {}_{}({});\n", result, prefix, name, parameters);
  }
  return text + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
}

}  // namespace onnxc::backends
