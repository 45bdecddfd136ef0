#include "backends/package/header/c_header.h"

#include <array>

#include "backends/package/target_files.h"
#include "backends/program/ports.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

struct Declaration {
  std::string_view result;
  std::string_view name;
  std::string_view parameters;
  int since = 1;
};

constexpr std::string_view run_parameters =
    "onnxc_session* session, const onnxc_value* inputs, size_t input_count,\n"
    "    onnxc_value* outputs, size_t output_count, onnxc_error* error";

constexpr std::array declarations = std::to_array<Declaration>({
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
    {"onnxc_status", "load_with", "const onnxc_load_options* options, onnxc_model** model, onnxc_error* error", 2},
    {"onnxc_status", "reset_state", "onnxc_session* session, onnxc_error* error", 2},
    {"onnxc_status", "get_state", "onnxc_session* session, onnxc_value* states, size_t count, onnxc_error* error", 2},
    {"onnxc_status", "set_state", "onnxc_session* session, const onnxc_value* states, size_t count, onnxc_error* error",
     2},
    {"onnxc_status", "rewind_state", "onnxc_session* session, int64_t length, onnxc_error* error", 2},
    {"int64_t", "get_state_length", "const onnxc_session* session", 2},
    {"void*", "get_device_context", "const onnxc_model* model", 2},
    {"onnxc_status", "set_stream", "onnxc_session* session, void* stream, onnxc_error* error", 2},
    {"onnxc_status", "set_trace",
     "onnxc_session* session, onnxc_trace_function function, void* context,\n    onnxc_error* error", 2},
    {"onnxc_status", "set_seed", "onnxc_session* session, uint64_t seed, uint64_t next_run, onnxc_error* error", 3},
    {"onnxc_status", "set_parallel_for",
     "onnxc_session* session, onnxc_parallel_for function, void* context,\n    onnxc_error* error", 4},
    {"onnxc_status", "create_sequence", "onnxc_session* session, onnxc_sequence_id* sequence, onnxc_error* error", 4},
    {"onnxc_status", "fork_sequence",
     "onnxc_session* session, onnxc_sequence_id source, onnxc_sequence_id* sequence,\n    onnxc_error* error", 4},
    {"onnxc_status", "rewind_sequence",
     "onnxc_session* session, onnxc_sequence_id sequence, int64_t length,\n    onnxc_error* error", 4},
    {"onnxc_status", "free_sequence", "onnxc_session* session, onnxc_sequence_id sequence, onnxc_error* error", 4},
    {"int64_t", "get_sequence_length", "const onnxc_session* session, onnxc_sequence_id sequence", 4},
    {"onnxc_status", "run_sequences",
     "onnxc_session* session, const onnxc_sequence_id* sequences, size_t sequence_count,\n"
     "    const onnxc_value* inputs, size_t input_count, onnxc_value* outputs, size_t output_count, onnxc_error* error",
     4},
    {"onnxc_status", "set_page_limit", "onnxc_session* session, int64_t pages, onnxc_error* error", 4},
    {"onnxc_status", "get_page_usage", "const onnxc_session* session, onnxc_page_usage* usage, onnxc_error* error", 4},
});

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

std::string c_header(const Variant& variant, const std::string& prefix) {
  std::string text = fmt::format("/* The interface of the model {}, written by onnx-compile.\n", prefix);
  text += list_values("Inputs", caller_inputs(variant));
  text += list_values("Outputs", caller_outputs(variant));
  if (!variant.states.empty()) text += list_values("State", state_ports(variant));
  text += fmt::format(" */\n#ifndef ONNXC_MODEL_{0}_H\n#define ONNXC_MODEL_{0}_H\n\n{1}\n", prefix, interface_text());
  text += "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n/* onnxc_api describes each of these. */\n";
  // The types come from the first model's header that a program includes, which may be an older one.
  int version = 1;
  for (const auto& [result, name, parameters, since] : declarations) {
    if (since > version)
      text += fmt::format("#if defined(ONNXC_LATEST_VERSION) && ONNXC_LATEST_VERSION >= {}\n", ++version);
    text += fmt::format("{} {}_{}({});\n", result, prefix, name, parameters);
  }
  for (; version > 1; --version) text += "#endif\n";
  return text + "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
}

}  // namespace onnxc::backends
