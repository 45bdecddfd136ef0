#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/symbolic/dim.h"

namespace onnxc {

using Shape = std::vector<Dim>;

Shape to_shape(std::span<const int64_t> sizes);
/// The sizes, if all are constant.
std::optional<std::vector<int64_t>> static_sizes(std::span<const Dim> shape);
Dim product(std::span<const Dim> dims);
/// "[batch, 3, 224]".
std::string to_string(std::span<const Dim> shape);

/// The loop indices 0, 1, ... that run over `shape`.
std::vector<Dim> indices_over(std::span<const Dim> shape);
/// The row-major position of `index` in `shape`, and its inverse.
Dim flatten_index(std::span<const Dim> index, std::span<const Dim> shape);
std::vector<Dim> unflatten_index(const Dim& position, std::span<const Dim> shape);

/// Element `k` of the result is `items[order[k]]`.
template <class T>
std::vector<T> permuted(const std::vector<T>& items, std::span<const int64_t> order) {
  std::vector<T> result;
  for (const int64_t from : order) result.push_back(items[from]);
  return result;
}

std::vector<int64_t> identity_permutation(int64_t rank);
std::vector<int64_t> inverse_permutation(std::span<const int64_t> order);

}  // namespace onnxc
