#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::cli {

using Table = std::vector<std::vector<std::string>>;

/// Prints rows in columns on standard output. `alignments` has an 'l' or an 'r' for each column.
void print_table(const Table& rows, std::string_view alignments, std::string_view indent = "  ");

/// "830 us", "12.4 ms", "1.25 s".
std::string human_seconds(double seconds);

/// A name from a model: as it is where that is harmless, and otherwise in quotes, with escapes.
std::string printable(std::string_view name);

/// "a, b, c and 4 more".
std::string first_names(std::span<const std::string> names, size_t most);

}  // namespace onnxc::cli
