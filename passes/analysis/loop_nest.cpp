#include "passes/analysis/loop_nest.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/ir/positions.h"
#include "passes/analysis/open_sizes.h"
#include "passes/analysis/reductions.h"

namespace onnxc::passes {
namespace {

using namespace ir;
using Kind = Expr::Kind;

// Costs relative to an addition, where 8 to 16 neighbouring elements are computed at once.
constexpr double division_cost = 4;
constexpr double polynomial_cost = 12;
constexpr double library_call_cost = 100;
constexpr double strided_load_cost = 8;
constexpr double gather_cost = 24;

std::vector<Dim> dims_in(const Expr& element) {
  std::vector<Dim> dims;
  for_each_part(element, [&](const Expr& part) {
    if (part.kind() == Kind::dim || part.kind() == Kind::reduce) dims.push_back(part.dim());
  });
  return dims;
}

/// An axis, and a divisor of its extent by which `dim` divides its index.
std::optional<std::pair<int64_t, Dim>> find_split(const Dim& dim, const Shape& shape) {
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->index_mask == 0 || atom->kind == Atom::Kind::index) continue;
      if (auto inner = find_split(atom->left, shape)) return inner;
      if ((atom->kind != Atom::Kind::floor_div && atom->kind != Atom::Kind::mod) || atom->right.index_mask() != 0)
        continue;
      // A transposed convolution with padding divides an index that is shifted.
      const Dim unshifted = atom->right.is_constant() ? atom->left - atom->left.offset() : atom->left;
      const Atom* index = unshifted.as_atom();
      if (index == nullptr || index->kind != Atom::Kind::index || index->number >= std::ssize(shape)) continue;
      const Dim& extent = shape[index->number];
      if (atom->right.range().min >= 0 && extent != atom->right && mod(extent, atom->right) == 0) {
        return std::pair(index->number, atom->right);
      }
    }
  }
  return std::nullopt;
}

Compute split_axis(const Compute& compute, int64_t axis, const Dim& inner) {
  Shape shape = compute.shape;
  shape[axis] = floor_div(shape[axis], inner);
  shape.insert(shape.begin() + axis + 1, inner);
  std::vector<Dim> index = indices_over(shape);
  index[axis] = index[axis] * inner + index[axis + 1];
  index.erase(index.begin() + axis + 1);
  return {shape, at_index(compute.element, index)};
}

bool can_merge(const std::vector<Dim>& dims, const Shape& shape, int64_t axis) {
  return std::ranges::all_of(dims, [&](const Dim& dim) {
    const std::optional<Dim> outer = stride_along(dim, axis);
    const std::optional<Dim> inner = stride_along(dim, axis + 1);
    return outer && inner && *outer == *inner * shape[axis + 1] && inner->index_mask() == 0;
  });
}

/// The axes for which `kept` holds stay. Each other one is folded into the next.
Compute fold_axes(const Compute& compute, const std::vector<bool>& kept) {
  Shape shape;
  std::vector<Dim> index(kept.size());
  Dim extent = 1;
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    extent = extent * compute.shape[axis];
    if (!kept[axis]) continue;
    // The formula is linear in these indices, so the innermost can run over all of them.
    index[axis] = Dim::index(std::ssize(shape), extent);
    shape.push_back(std::exchange(extent, 1));
  }
  return {shape, at_index(compute.element, index)};
}

double operation_cost(const Expr& part) {
  switch (part.op()) {
    case ScalarOp::div:
    case ScalarOp::sqrt:
      return is_float(part.type()) ? division_cost : gather_cost;
    case ScalarOp::exp:
    case ScalarOp::erf:
    case ScalarOp::tanh:
    case ScalarOp::sigmoid:
    case ScalarOp::gelu:
    case ScalarOp::gelu_tanh:
      return polynomial_cost;
    case ScalarOp::log:
    case ScalarOp::softplus:
      return 2 * polynomial_cost;
    case ScalarOp::pow:
      return 4 * polynomial_cost;
    case ScalarOp::rem:
    case ScalarOp::mod:
      return library_call_cost;
    default:
      return part.op() >= ScalarOp::sin && part.op() <= ScalarOp::atanh ? 2 * polynomial_cost : 1;
  }
}

class CostModel {
 public:
  struct Loop {
    int64_t index;
    double trips;  ///< Of this loop and all around it.
  };

  CostModel(int64_t last_axis, double least_open_size) : last_axis_(last_axis), least_open_size_(least_open_size) {}

  [[nodiscard]] double trips_of(const Dim& extent) const {
    return std::max(high_estimate(extent), std::min(least_open_size_, static_cast<double>(extent.range().max)));
  }

  /// `pinned` of the loops are around a select that guards `part`, which cannot leave those.
  void add(const Expr& part, std::vector<Loop> loops, size_t pinned) {
    if (part.kind() == Kind::constant || part.kind() == Kind::dim) return;
    while (loops.size() > pinned && (part.index_mask() & index_bit(loops.back().index)) == 0) loops.pop_back();
    const double trips = loops.empty() ? 1 : loops.back().trips;
    if (!counted_.emplace(part.hash(), trips).second) return;
    if (part.kind() == Kind::reduce) {
      // An extent that depends on an index, as that of the pieces of a sum does, may be longest at either end.
      const double steps = std::max(trips_of(part.extent()), trips_of(first_extent(part)));
      loops.push_back({part.bound_index(), trips * steps});
      total_ += loops.back().trips;
    } else if (part.kind() == Kind::load) {
      total_ += trips * (loops.empty() ? 1 : load_cost(part.argument(0), loops.back().index));
    } else {
      total_ += trips * (part.kind() == Kind::apply ? operation_cost(part) : 1);
    }
    for (size_t k = 0; k < part.arguments().size(); ++k)
      add(part.argument(k), loops, k < part.eager_arguments().size() ? pinned : loops.size());
  }

  [[nodiscard]] double total() const { return total_; }

 private:
  static double cost_along(const Expr& position, int64_t index) {
    return is_contiguous(position, index) ? 1 : as_linear(position, index) ? strided_load_cost : gather_cost;
  }

  /// Vectors run along the last axis or along a reduction, whichever is better.
  [[nodiscard]] double load_cost(const Expr& position, int64_t innermost) const {
    const double cost = cost_along(position, innermost);
    return (position.index_mask() & index_bit(last_axis_)) == 0 ? cost
                                                                : std::min(cost, cost_along(position, last_axis_));
  }

  int64_t last_axis_;
  double least_open_size_;
  std::set<std::pair<uint64_t, double>> counted_;
  double total_ = 0;
};

}  // namespace

Compute simplest_loops(const Compute& compute) {
  Shape shape = compute.shape;
  std::erase(shape, 1);
  if (shape.empty() || product(shape) == 0) return {{product(shape)}, compute.element};
  std::vector<bool> kept;
  for (const Dim& extent : compute.shape) kept.push_back(extent != 1);
  Compute result = fold_axes(compute, kept);
  std::vector<Dim> dims = dims_in(result.element);
  for (size_t k = 0; k < dims.size() && std::ssize(result.shape) < largest_rank;) {
    if (const auto split = find_split(dims[k++], result.shape)) {
      result = split_axis(result, split->first, split->second);
      dims = dims_in(result.element);
      k = 0;
    }
  }
  kept.assign(result.shape.size(), true);
  for (int64_t axis = 0; axis + 1 < std::ssize(kept); ++axis) kept[axis] = !can_merge(dims, result.shape, axis);
  return fold_axes(result, kept);
}

Compute in_bytes(const Compute& compute) {
  const int width = bit_width(compute.element.type());
  if (width >= 8) return compute;
  const Dim count = product(compute.shape);
  const Shape shape{ceil_div(count, 8 / width)};
  const Expr zero = Expr::constant(ElementType::u8, 0);
  Expr byte = zero;
  for (int shift = 0; shift < 8; shift += width) {
    const Dim position = indices_over(shape).front() * (8 / width) + shift / width;
    const Expr element = at_index(compute.element, unflatten_index(position, compute.shape));
    const Expr bits = Expr::apply(ScalarOp::bitcast, {element}, width == 4 ? ElementType::u4 : ElementType::u2);
    const Expr placed = cast(bits, ElementType::u8) * Expr::constant(ElementType::u8, 1 << shift);
    byte = byte + select(less(position, count), placed, zero);
  }
  return {shape, byte};
}

double formula_cost(const Expr& element, const Shape& shape, double least_open_size) {
  CostModel model(std::max<int64_t>(std::ssize(shape) - 1, 0), least_open_size);
  std::vector<CostModel::Loop> loops;
  for (const Dim& extent : shape)
    loops.push_back({std::ssize(loops), model.trips_of(extent) * (loops.empty() ? 1 : loops.back().trips)});
  model.add(element, loops, 0);
  return model.total();
}

int64_t formula_size(const Expr& element) {
  int64_t size = 0;
  for_each_part(element, [&](const Expr& /*part*/) { ++size; });
  return size;
}

}  // namespace onnxc::passes
