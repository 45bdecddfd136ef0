#include "compiler/symbolic/shape.h"

#include <numeric>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc {

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<std::vector<int64_t>> static_sizes(std::span<const Dim> shape) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : shape) {
    if (!dim.is_constant()) return std::nullopt;
    sizes.push_back(dim.value());
  }
  return sizes;
}

Dim product(std::span<const Dim> dims) {
  return std::accumulate(dims.begin(), dims.end(), Dim(1), [](const Dim& a, const Dim& b) { return a * b; });
}

std::string to_string(std::span<const Dim> shape) {
  return "[" + join(shape, ", ", [](const Dim& dim) { return dim.to_string(); }) + "]";
}

std::vector<Dim> indices_over(std::span<const Dim> shape) {
  std::vector<Dim> index;
  for (const Dim& extent : shape) index.push_back(Dim::index(std::ssize(index), extent));
  return index;
}

Dim flatten_index(std::span<const Dim> index, std::span<const Dim> shape) {
  ONNXC_ASSERT(index.size() == shape.size());
  Dim position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  return recombine_digits(position);
}

std::vector<Dim> unflatten_index(const Dim& position, std::span<const Dim> shape) {
  std::vector<Dim> index(shape.size());
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost] == 1) ++outermost;
  Dim rest = position;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    index[axis] = axis == outermost ? rest : mod(rest, shape[axis]);
    rest = floor_div(rest, shape[axis]);
  }
  return index;
}

std::vector<int64_t> identity_permutation(int64_t rank) {
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int64_t> inverse_permutation(std::span<const int64_t> order) {
  std::vector<int64_t> inverse(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

}  // namespace onnxc
