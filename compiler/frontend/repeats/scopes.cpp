#include "compiler/frontend/repeats/scopes.h"

#include <algorithm>
#include <cctype>

namespace onnxc::frontend {
namespace {

constexpr size_t max_name_length = 64;

/// PyTorch's dynamo exporter writes "path: class/path: class/...", and last the node itself.
std::vector<Scope> scopes_from_namespace(std::string_view text) {
  std::vector<Scope> scopes;
  for (size_t slash = text.find('/'); slash != std::string_view::npos; slash = text.find('/')) {
    const std::string_view entry = text.substr(0, slash);
    const size_t colon = entry.find(": ");
    if (colon != std::string_view::npos && colon > 0)
      scopes.push_back({entry.substr(0, colon), entry.substr(colon + 2)});
    text.remove_prefix(slash + 1);
  }
  return scopes;
}

bool is_letter(char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; }

}  // namespace

std::vector<Scope> scopes_of(const Node& node) {
  const auto recorded = std::ranges::find(node.metadata, "namespace", &MetadataEntry::key);
  if (recorded != node.metadata.end()) return scopes_from_namespace(recorded->value);
  std::vector<Scope> scopes;
  const std::string_view name = node.name;
  for (size_t slash = name.find('/', 1); slash != std::string_view::npos; slash = name.find('/', slash + 1)) {
    scopes.push_back({.path = name.substr(0, slash)});
  }
  return scopes;
}

Scope common_scope(std::span<const Node* const> nodes) {
  // The exporter's optimizer leaves the nodes that it makes without a scope.
  std::vector<std::vector<Scope>> known;
  for (const Node* node : nodes) {
    if (std::vector<Scope> scopes = scopes_of(*node); !scopes.empty()) known.push_back(std::move(scopes));
  }
  if (known.empty()) return {};
  const std::vector<Scope>& middle = known[known.size() / 2];
  for (size_t level = middle.size(); level-- > 0;) {
    const auto inside = [&](const std::vector<Scope>& scopes) {
      return level < scopes.size() && scopes[level] == middle[level];
    };
    if (10 * std::ranges::count_if(known, inside) >= 9 * std::ssize(known)) return middle[level];
  }
  return {};
}

std::string function_name(const Scope& scope) {
  std::string_view text = scope.module_class.empty() ? scope.path : scope.module_class;
  if (scope.module_class.empty()) {
    while (!text.empty() && !is_letter(text.back())) text.remove_suffix(1);
  }
  text = text.substr(text.find_last_of("./") + 1, max_name_length);
  std::string name(std::ranges::find_if(text, is_letter), text.end());
  std::ranges::replace_if(name, [](char c) { return std::isalnum(static_cast<unsigned char>(c)) == 0; }, '_');
  return name;
}

}  // namespace onnxc::frontend
