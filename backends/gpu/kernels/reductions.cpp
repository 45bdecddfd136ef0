#include "backends/gpu/kernels/reductions.h"

#include <algorithm>

#include "backends/gpu/kernels/thread_block.h"
#include "compiler/ir/formula.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;

/// One block reads this many elements in about the time that another launch takes.
constexpr double long_reduction = 32768;
constexpr int64_t pieces = 128;
/// How much longer than its estimate a reduction of unknown length is taken to be.
constexpr double caution = 4;

void collect(const Expr& part, Dim is_reached, std::unordered_set<Expr, ir::ExprHash>& seen,
             std::vector<SharedReduction>& found) {
  if (part.reduction_depth() == 0 || !seen.insert(part).second) return;
  const bool reduces = part.kind() == Expr::Kind::reduce;
  if (!reduces || part.extent().index_mask() == 0) {
    const Dim inside = reduces ? min(is_reached, part.extent()) : is_reached;
    for (const Expr& argument : part.eager_arguments()) collect(argument, inside, seen, found);
  }
  if (reduces && part.index_mask() >> ir::first_reduction_index == 0 && part.extent().index_mask() == 0)
    found.push_back({part, std::move(is_reached)});
}

/// Piece `piece` of a reduction. Pieces are whole vectors long.
Expr piece_of(const Expr& reduction, const Dim& piece) {
  const std::vector<Expr> nest = nest_of(reduction);
  const Shape extents = extents_of(nest);
  const Dim length = ceil_div(product(extents), pieces * vector_lanes) * vector_lanes;
  return Expr::reduce(reduction.reduce_kind(), length, [&](const Dim& step) {
    const Dim position = piece * length + step;
    const std::vector<Dim> index = unflatten_index(position, extents);
    const Expr element = substitute(nest.back().argument(0), [&](const Atom& atom) -> std::optional<Dim> {
      const auto found = std::ranges::find(nest, atom.number, &Expr::bound_index);
      if (atom.kind != Atom::Kind::index || found == nest.end()) return std::nullopt;
      return index[found - nest.begin()];
    });
    return select(ir::less(position, product(extents)), element,
                  Expr::constant(identity_of(reduction.reduce_kind(), reduction.type())));
  });
}

std::optional<ir::Values> split(const ir::Node& node, const ir::Compute& compute, double wanted_blocks) {
  for (const auto& [reduction, is_reached] : shareable_reductions(compute.element)) {
    Shape shape = compute.shape;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if ((reduction.index_mask() & index_bit(axis)) == 0) shape[axis] = 1;
    }
    // A piece is not cut again, and narrow floats are rounded only once.
    const bool is_piece = !shape.empty() && shape.back() == pieces;
    if (likely_steps(reduction) < long_reduction || passes::high_estimate(product(shape)) >= wanted_blocks ||
        is_piece || is_reached != 1 || bit_width(reduction.type()) < 32 || std::ssize(shape) == ir::largest_rank) {
      continue;
    }
    shape.emplace_back(pieces);
    ir::Formula first(node.function(), shape, node.operands());
    const ir::Value parts = first.finish(piece_of(reduction, first.index(-1)));
    ir::Formula rest(node.function(), compute.shape, node.operands());
    const Expr total = Expr::reduce(reduction.reduce_kind(), pieces, [&](const Dim& piece) {
      std::vector<Dim> index = rest.index();
      index.push_back(piece);
      return rest.read_broadcast(parts, index);
    });
    const Expr& replaced = reduction;
    return ir::Values{rest.finish(transform(
        compute.element, [&](const Expr& part) { return part == replaced ? std::optional(total) : std::nullopt; }))};
  }
  return std::nullopt;
}

}  // namespace

std::vector<SharedReduction> shareable_reductions(const Expr& element) {
  std::unordered_set<Expr, ir::ExprHash> seen;
  std::vector<SharedReduction> found;
  collect(element, 1, seen, found);
  return found;
}

std::vector<Expr> nest_of(const Expr& reduction) {
  std::vector<Expr> nest{reduction};
  for (Expr inner = reduction.argument(0);
       inner.kind() == Expr::Kind::reduce && inner.reduce_kind() == reduction.reduce_kind() &&
       inner.extent().index_mask() == 0 && bit_width(inner.type()) >= 32;
       inner = Expr(inner.argument(0))) {
    nest.push_back(inner);
  }
  return nest;
}

Shape extents_of(const std::vector<Expr>& nest) {
  Shape extents;
  for (const Expr& reduction : nest) extents.push_back(reduction.extent());
  return extents;
}

double likely_steps(const Expr& reduction) {
  const Dim steps = product(extents_of(nest_of(reduction)));
  return std::min(caution * passes::high_estimate(steps), static_cast<double>(steps.range().max));
}

bool split_long_reductions(ir::Function& function, double wanted_blocks) {
  const ir::Rule rule = [&](const ir::Node& node) {
    const auto* compute = node.as<ir::Compute>();
    return compute != nullptr ? split(node, *compute, wanted_blocks) : std::nullopt;
  };
  bool changed = false;
  while (function.rewrite(rule)) changed = true;
  return changed;
}

}  // namespace onnxc::backends::gpu
