#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace onnxc::frontend {

/// The suffixes of a string of numbers in sorted order, built in O(n log n).
struct SuffixArray {
  explicit SuffixArray(std::span<const int32_t> text);

  /// Every place where text[start, start + length) occurs, in increasing order.
  [[nodiscard]] std::vector<int32_t> occurrences(int32_t start, int32_t length) const;

  std::vector<int32_t> starts;
  /// The inverse of `starts`.
  std::vector<int32_t> ranks;
  /// The length of the prefix that each suffix has in common with the one before it.
  std::vector<int32_t> common;
};

/// The least p for which text[i] == text[i + p] everywhere.
int32_t shortest_period(std::span<const int32_t> text);

}  // namespace onnxc::frontend
