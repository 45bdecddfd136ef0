#include "tools/provider/plugin/session_options.h"

#include <charconv>

#include "compiler/support/text.h"

namespace onnxc::provider {
namespace {

/// The host puts the provider's name in lower case before its options.
constexpr std::string_view own_prefix = "ep.onnxcompileexecutionprovider.";

std::map<std::string, std::string> entries_of(const Host& host, const OrtSessionOptions* options) {
  const auto pairs = host.own(host.get(ort::GetSessionOptionsConfigEntries, options), ort::ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  host.call(ort::GetKeyValuePairs, pairs.get(), &keys, &values, &count);
  std::map<std::string, std::string> entries;
  for (size_t k = 0; k < count; ++k) entries[keys[k]] = values[k];
  return entries;
}

bool to_bool(std::string_view key, const std::string& text) {
  if (text == "1" || text == "true" || text == "True") return true;
  if (text == "0" || text == "false" || text == "False") return false;
  throw UsageError(fmt::format("{}: {} is not true or false", key, quote(text)));
}

int64_t to_device_id(std::string_view key, const std::string& text) {
  int64_t id = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
  if (error == std::errc() && *end == '\0' && id >= 0) return id;
  throw UsageError(fmt::format("{}: {} is not the number of a device", key, quote(text)));
}

}  // namespace

SessionOptions read_session_options(const Host& host, const OrtSessionOptions* options) {
  std::map<std::string, std::string> entries = entries_of(host, options);
  SessionOptions result{.context = {.enable = entries["ep.context_enable"] == "1",
                                    .embed_mode = entries["ep.context_embed_mode"] == "1",
                                    .file_path = entries["ep.context_file_path"],
                                    .node_name_prefix = entries["ep.context_node_name_prefix"]}};
  for (const auto& [entry, text] : entries) {
    if (!entry.starts_with(own_prefix)) continue;
    const std::string key = entry.substr(own_prefix.size());
    if (key == "load_contexts" || key == "check_constants") {
      (key == "load_contexts" ? result.loads_contexts : result.checks_constants) = to_bool(key, text);
      continue;
    }
    if (key == "device" || key == "device_id") result.device_id = to_device_id(key, text);
    result.compile[key] = text;
  }
  return result;
}

}  // namespace onnxc::provider
