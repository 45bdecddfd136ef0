#include "compiler/frontend/repeats/suffix_array.h"

#include <algorithm>
#include <numeric>

namespace onnxc::frontend {
namespace {

/// Numbers the suffixes in sorted order, with the same number for equal keys. Returns how many numbers that took.
template <class Key>
int32_t number_classes(const std::vector<int32_t>& starts, const Key& key, std::vector<int32_t>& classes) {
  int32_t count = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    if (i == 0 || key(starts[i]) != key(starts[i - 1])) ++count;
    classes[starts[i]] = count - 1;
  }
  return count;
}

/// From an order by the first `width` numbers to one by twice as many.
void double_sorted_width(int32_t width, const std::vector<int32_t>& classes, std::vector<int32_t>& starts) {
  const auto size = static_cast<int32_t>(starts.size());
  std::vector<int32_t> by_second_half(width);
  by_second_half.reserve(size);
  std::iota(by_second_half.begin(), by_second_half.end(), size - width);
  for (const int32_t start : starts) {
    if (start >= width) by_second_half.push_back(start - width);
  }
  std::vector<int32_t> next(size + 1);
  for (const int32_t number : classes) ++next[number + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (const int32_t start : by_second_half) starts[next[classes[start]]++] = start;
}

}  // namespace

SuffixArray::SuffixArray(std::span<const int32_t> text) : starts(text.size()), ranks(text.size()), common(text.size()) {
  const auto size = static_cast<int32_t>(text.size());
  const auto first_number = [&](int32_t start) { return text[start]; };
  std::iota(starts.begin(), starts.end(), 0);
  std::ranges::sort(starts, {}, first_number);
  int32_t classes = number_classes(starts, first_number, ranks);
  for (int32_t width = 1; classes < size; width *= 2) {
    double_sorted_width(width, ranks, starts);
    const std::vector<int32_t> before = ranks;
    const auto halves = [&](int32_t start) {
      return std::pair(before[start], start + width < size ? before[start + width] : -1);
    };
    classes = number_classes(starts, halves, ranks);
  }
  // Dropping a suffix's first number shortens what it has in common with its predecessor by one at most.
  for (int32_t start = 0, length = 0; start < size; ++start, length = std::max(length - 1, 0)) {
    if (ranks[start] == 0) {
      length = 0;
      continue;
    }
    const int32_t other = starts[ranks[start] - 1];
    while (std::max(start, other) + length < size && text[start + length] == text[other + length]) ++length;
    common[ranks[start]] = length;
  }
}

std::vector<int32_t> SuffixArray::occurrences(int32_t start, int32_t length) const {
  size_t first = ranks[start];
  size_t end = first + 1;
  while (first > 0 && common[first] >= length) --first;
  while (end < starts.size() && common[end] >= length) ++end;
  std::vector<int32_t> found(starts.data() + first, starts.data() + end);
  std::ranges::sort(found);
  return found;
}

int32_t shortest_period(std::span<const int32_t> text) {
  std::vector<int32_t> borders(text.size());
  int32_t border = 0;
  for (size_t i = 1; i < text.size(); ++i) {
    while (border > 0 && text[i] != text[border]) border = borders[border - 1];
    if (text[i] == text[border]) ++border;
    borders[i] = border;
  }
  return static_cast<int32_t>(text.size()) - border;
}

}  // namespace onnxc::frontend
