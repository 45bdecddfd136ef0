#include "tools/cli/display.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/support/text.h"

namespace onnxc::cli {

void print_table(const Table& rows, std::string_view alignments, std::string_view indent) {
  std::vector<size_t> widths(alignments.size());
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), row[column].size());
    }
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += (alignments[column] == 'r' ? padding + row[column] : row[column] + padding) + "  ";
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

std::string human_seconds(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  const bool tiny = seconds < 1e-3;
  const double amount = seconds * (tiny ? 1e6 : 1e3);
  return fmt::format("{:.{}f} {}", amount, amount < 10 ? 2 : 1, tiny ? "us" : "ms");
}

std::string printable(std::string_view name) {
  std::string quoted = quote(name);
  return !name.empty() && quoted.size() == name.size() + 2 ? std::string(name) : quoted;
}

std::string first_names(std::span<const std::string> names, size_t most) {
  if (names.size() <= most) return join(names, ", ", printable);
  return fmt::format("{} and {} more", join(names.first(most), ", ", printable), names.size() - most);
}

}  // namespace onnxc::cli
