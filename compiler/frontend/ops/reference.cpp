#include "compiler/frontend/ops/reference.h"

#include <fmt/core.h>

#include "compiler/frontend/ops/table.h"

namespace onnxc::frontend::ops {

std::string operator_reference() {
  std::string text;
  std::optional<std::string_view> current;
  for (const auto& [key, versions] : operator_table().entries()) {
    const auto& [domain, name] = key;
    if (current != domain) {
      text += fmt::format("\n### {}\n\n| Operator | Opsets | Refused |\n| --- | --- | --- |\n",
                          domain.empty() ? "ai.onnx" : domain);
    }
    current = domain;
    const int64_t first = versions.front().since;
    const int64_t last = *newest_opset(domain);
    const std::string opsets = first == last ? std::to_string(first) : fmt::format("{} to {}", first, last);
    text += fmt::format("| {} | {} | {} |\n", name, opsets, versions.back().limits);
  }
  return text;
}

}  // namespace onnxc::frontend::ops
