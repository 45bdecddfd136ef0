#include "backends/gpu/kernels/tile_copy.h"

#include <algorithm>

#include "backends/kernel/elements.h"
#include "compiler/ir/positions.h"

namespace onnxc::backends::gpu {
namespace {

using ir::Expr;
using ir::ScalarOp;

constexpr int64_t row_index = TileCopy::step_index + 1;
constexpr int64_t chunk_index = row_index + 1;
constexpr int64_t lane_index = chunk_index + 1;
constexpr uint64_t own_indices =
    index_bit(TileCopy::step_index) | index_bit(row_index) | index_bit(chunk_index) | index_bit(lane_index);

/// Whether it reads memory or checks something anew for each part of a tile, which it may do only where that exists.
bool needs_guard(const Expr& formula) {
  bool found = false;
  for_each_part(formula, [&](const Expr& part) {
    const bool touches = part.kind() == Expr::Kind::load || part.kind() == Expr::Kind::checked;
    found = found || (touches && (part.index_mask() & own_indices) != 0);
  });
  return found;
}

/// Takes the selects against zero that hold for whole chunks off `element`, and casts what is left.
Expr without_conditions(Expr element, ElementType type, std::vector<Expr>& conditions) {
  const auto is_zero = [](const Expr& side) { return side.kind() == Expr::Kind::constant && side.value().bits() == 0; };
  while (element.is(ScalarOp::select) && is_zero(element.argument(2)) && !element.argument(0).depends_on(lane_index) &&
         !needs_guard(element.argument(0))) {
    std::ranges::copy(conjuncts_of(element.argument(0)), std::back_inserter(conditions));
    element = Expr(element.argument(1));
  }
  const bool is_widened = element.is(ScalarOp::cast) && element.type() == ElementType::f32;
  return is_widened && element.argument(0).type() == type ? element.argument(0) : cast(element, type);
}

bool is_plain_copy(const Expr& element) {
  if (element.kind() != Expr::Kind::load || !reads_aligned_run(element, lane_index, lanes_in_chunk(element.type())))
    return false;
  const Expr data = as_linear(element.argument(0), lane_index).value().uniform;
  return data.empty() || (data.index_mask() & own_indices) == 0;
}

/// The terms of `dim` that change with the step.
Dim moving_terms(const Dim& dim) {
  Dim sum;
  for (const Term& term : dim.terms()) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) product = product * Dim::of(atom);
    if ((product.index_mask() & index_bit(TileCopy::step_index)) != 0) sum = sum + product;
  }
  return sum;
}

/// A position is `data + dim`, or a dim alone.
Dim moving_terms(const Expr& position) {
  if (position.kind() == Expr::Kind::dim) return moving_terms(position.dim());
  return position.is(ScalarOp::add) && position.argument(1).kind() == Expr::Kind::dim
             ? moving_terms(position.argument(1).dim())
             : 0;
}

}  // namespace

Expr lies_below(const Dim& chunk, int64_t lanes, const Dim& lane, const Dim& limit) {
  return mod(limit, lanes) == 0 ? ir::less(chunk, floor_div(limit, lanes)) : ir::less(chunk * lanes + lane, limit);
}

bool TileCopy::is_asynchronous(const KernelOptions& options, ElementType element, int64_t chunks,
                               const Formula& formula) {
  std::vector<Expr> conditions;
  const Expr chunk = formula(Dim::index(row_index, 2), Dim::index(chunk_index, chunks),
                             Dim::index(lane_index, lanes_in_chunk(element)));
  return options.copies_asynchronously() && is_plain_copy(without_conditions(chunk, element, conditions));
}

TileCopy::TileCopy(ThreadBlock& block, const SharedMatrix& layout, int64_t rows, int64_t chunks, const Formula& formula,
                   bool by_lane)
    : block_(block), layout_(layout), rows_(rows), lanes_(lanes_in_chunk(layout.element)) {
  for (int64_t lane = 0; lane < (by_lane ? lanes_ : 1); ++lane) {
    const Expr element = formula(Dim::index(row_index, rows), Dim::index(chunk_index, chunks),
                                 by_lane ? lane : Dim::index(lane_index, lanes_));
    block.index_bound().cover(element);
    std::vector<Expr> own;
    const Expr rest = without_conditions(element, layout.element, own);
    if (lane == 0) conditions_ = own;
    elements_.push_back(own == conditions_ ? rest : cast(element, layout.element));
  }
  if (!by_lane && is_plain_copy(elements_[0]))
    position_ = substitute(elements_[0].argument(0), ir::index_to(lane_index, 0));
  for (const Expr& condition : conditions_) {
    for_each_part(condition, [&](const Expr& part) {
      if (part.kind() == Expr::Kind::dim && part.depends_on(step_index)) dims_.push_back(part.dim());
    });
  }
  const int64_t threads = block.shape().threads;
  const Values own = block.frame().unflatten(block.thread(), Shape{threads, chunks});
  for (int64_t first = 0; first < rows * chunks; first += threads) {
    // If the threads cover whole rows, each stays in its column, and what depends only on that is computed once.
    const Values at = threads % chunks == 0 ? Values{own[0] + first / chunks, own[1]}
                                            : block.frame().unflatten(block.thread() + first, Shape{rows, chunks});
    prepare(parts_.emplace_back(Part{at[0], at[1], threads % chunks == 0 ? first / chunks : 0}));
  }
}

void TileCopy::shuffle_rows(const std::function<Value(const Value&)>& order) {
  for (Part& part : parts_)
    part.target_row = part.rows_down > 0 ? parts_.front().target_row + order(part.rows_down) : order(part.row);
}

// The divisions that take a row of a convolution apart are thus done once, and a step only adds to their results.
void TileCopy::prepare(Part& part) {
  kernel::FormulaEmitter& emitter = block_.emitter();
  emitter.with_indices(row_index, {part.row, part.chunk}, [&] {
    part.fixed_condition = part.row < rows_;
    for (const Expr& condition : conditions_) {
      if (!condition.depends_on(step_index)) part.fixed_condition = part.fixed_condition & emitter.emit(condition);
    }
    const auto distance_of = [&](const Expr& fixed) -> std::optional<int64_t> {
      const std::optional<int64_t> stride = part.rows_down > 0 ? constant_stride(fixed, row_index) : std::nullopt;
      return stride ? std::optional(*stride * part.rows_down) : std::nullopt;
    };
    for (size_t k = 0; k < dims_.size(); ++k) {
      const Expr fixed = dims_[k] - moving_terms(dims_[k]);
      const std::optional<int64_t> distance = distance_of(fixed);
      part.fixed_terms.push_back(distance ? parts_.front().fixed_terms[k] : emitter.emit(fixed));
      part.term_distances.push_back(distance.value_or(0));
    }
    if (position_.empty()) return;
    const Expr fixed = position_ + Expr(-moving_terms(position_));
    const std::optional<int64_t> distance = distance_of(fixed);
    part.address_distance = distance.value_or(0);
    part.fixed_address = distance ? parts_.front().fixed_address
                                  : offset(block_.memory_of(elements_[0].operand()), emitter.emit(fixed),
                                           kernel::storage_base(layout_.element));
  });
  if (position_.empty()) {
    part.loads.emplace(block_, elements_, ~uint64_t{0}, lane_index, elements_.size() == 1 ? lanes_ : 1);
  } else if (!block_.options().copies_asynchronously()) {
    part.words.emplace(block_.builder(), kernel::Type{Base::i32, vector_lanes});
  }
}

void TileCopy::with_part(const Part& part, const ThreadBlock::Body& body) {
  kernel::FormulaEmitter& emitter = block_.emitter();
  emitter.with_indices(step_index, {step_, part.row, part.chunk}, [&] {
    for (size_t k = 0; k < dims_.size(); ++k) {
      const Value shared = part.fixed_terms[k] + emitter.first_lane(moving_terms(dims_[k]));
      emitter.define(dims_[k], shared + part.term_distances[k]);
    }
    emitter.with_vector(lane_index, 0, elements_.size() == 1 ? lanes_ : 1, {}, body);
  });
}

void TileCopy::start(const Value& step, const Value& active, const Value& target) {
  step_ = step;
  layout_.start = target;
  for (Part& part : parts_) {
    with_part(part, [&] {
      part.exists = active & part.fixed_condition;
      for (const Expr& condition : conditions_) {
        if (condition.depends_on(step_index)) part.exists = part.exists & block_.emitter().emit(condition);
      }
      if (part.loads) return block_.builder().when(part.exists, [&] { part.loads.value().start(); });
      copy(part);
    });
  }
}

void TileCopy::copy(const Part& part) {
  kernel::Builder& builder = block_.builder();
  const Base base = kernel::storage_base(layout_.element);
  const Value shared = offset(part.fixed_address, block_.emitter().first_lane(moving_terms(position_)), base);
  const Value source = offset(shared, part.address_distance, base);
  if (part.words) {
    part.words->set(0);
    return builder.when(part.exists, [&] { part.words.value().set(builder.load({Base::i32, vector_lanes}, source)); });
  }
  builder.when(part.row < rows_, [&] {
    const Value target = layout_.chunk_at(part.target_row, part.chunk);
    block_.call("copy_async", {}, {target, source, builder.as(part.exists, {Base::i1})});
  });
}

void TileCopy::finish() {
  for (const Part& part : parts_) {
    if (part.loads || part.words) block_.builder().when(part.row < rows_, [&] { store(part); });
  }
}

void TileCopy::store(const Part& part) {
  kernel::Builder& builder = block_.builder();
  const Value target = layout_.chunk_at(part.target_row, part.chunk);
  if (part.words) return builder.store(target, part.words->get());
  const auto store_elements = [&] {
    part.loads.value().finish();
    if (elements_.size() == 1) return block_.emitter().store(target, 0, elements_[0]);
    Values lanes;
    for (const Expr& element : elements_) lanes.push_back(encode(layout_.element, block_.emitter().emit(element)));
    builder.store(target, joined(lanes));
  };
  builder.when(
      part.exists, [&] { with_part(part, store_elements); },
      [&] { builder.store(target, builder.as(0, {Base::i32, vector_lanes})); });
}

}  // namespace onnxc::backends::gpu
