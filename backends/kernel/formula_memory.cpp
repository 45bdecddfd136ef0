// The loads and stores of FormulaEmitter.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "backends/kernel/elements.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/positions.h"

namespace onnxc::kernel {
namespace {

using ir::Expr;
using Kind = Expr::Kind;

/// A tap of a window with a little arithmetic on it. More work is worth a branch that skips it.
constexpr int64_t most_parts_without_branch = 12;
/// A pick of a shuffle whose lane may hold anything.
constexpr int any_lane = -1;

bool is_shuffled(int64_t stride, int64_t lanes) {
  return lanes > 1 && stride != 0 && std::abs(stride) <= longest_shuffled_stride(lanes);
}

/// LLVM has instructions or short sequences for one shuffle that interleaves up to this many joined vectors.
constexpr int64_t most_joined_vectors = 4;

/// The lanes of `parts` in turn, from lane `first` of that order on.
Value interleaved_vector(Builder& builder, const Values& parts, int64_t first) {
  const int64_t count = std::ssize(parts);
  const auto lanes = static_cast<int>(parts.front().lanes());
  std::vector<int> picks(lanes, any_lane);
  Value result;
  for (int64_t place = first; place < first + std::min<int64_t>(count, lanes); ++place) {
    for (int lane = 0; lane < lanes; ++lane) {
      if (picks[lane] != any_lane) picks[lane] = lane;
      if ((first + lane) % count == place % count) picks[lane] = static_cast<int>(lanes + (first + lane) / count);
    }
    const Value& part = parts[place % count];
    result = builder.shuffle(result ? result : part, part, picks);
  }
  return result;
}

}  // namespace

void FormulaEmitter::store(const Value& pointer, const Value& position, const Expr& expr) {
  const Value stored = encode(expr.type(), emit(expr));
  const Value address = offset(pointer, position, stored.base());
  builder_.store(address, builder_.as(stored, {stored.base(), state_.lanes}), state_.mask);
}

void FormulaEmitter::store_interleaved(const Value& pointer, const Value& position, const std::vector<Expr>& elements) {
  const int64_t count = std::ssize(elements);
  const Base base = storage_base(elements.front().type());
  Values parts;
  for (const Expr& element : elements)
    parts.push_back(builder_.as(encode(element.type(), emit(element)), {base, state_.lanes}));
  if (state_.lanes == 1) {
    for (int64_t k = 0; k < count; ++k) builder_.store(offset(pointer, position + k, base), parts[k]);
    return;
  }
  if (count > most_joined_vectors) {
    for (int64_t first = 0; first < count * state_.lanes; first += state_.lanes)
      builder_.store(offset(pointer, position + first, base), interleaved_vector(builder_, parts, first));
    return;
  }
  while (parts.size() > 2) {
    std::vector<int> in_order(2 * parts.front().lanes());
    std::iota(in_order.begin(), in_order.end(), 0);
    Values joined;
    for (size_t k = 0; k < parts.size(); k += 2)
      joined.push_back(builder_.shuffle(parts[k], parts[std::min(k + 1, parts.size() - 1)], in_order));
    parts = std::move(joined);
  }
  std::vector<int> in_turn;
  for (int64_t k = 0; k < count * state_.lanes; ++k)
    in_turn.push_back(static_cast<int>(k % count * state_.lanes + k / count));
  builder_.store(offset(pointer, position, base), builder_.shuffle(parts.front(), parts.back(), in_turn));
}

Value FormulaEmitter::emit_load(const Expr& load) {
  const bool extra = load.operand() == std::ssize(frame_.node().operands());
  const Value pointer = extra ? extra_operand_ : frame_.operand(load.operand());
  const Expr& position = load.argument(0);
  const int width = bit_width(load.type());
  if (width >= 8) return decode(load.type(), load_stored(storage_base(load.type()), pointer, position));
  const Expr per_byte = Dim(8 / width);
  const Value byte = load_stored(Base::i8, pointer, position / per_byte);
  const Value place = convert(emit(position), Base::i8) & (8 / width - 1);
  return decode(load.type(), byte >> (place * width));
}

Value FormulaEmitter::load_stored(Base base, const Value& pointer, const Expr& position) {
  if (!varies(position.index_mask())) return builder_.load({base}, offset(pointer, emit(position), base));
  const Type type{base, state_.lanes};
  const std::optional<ir::LinearPosition> linear = as_linear(position, state_.vector_index);
  const int64_t step = constant_stride(position, state_.vector_index).value_or(0);
  const bool by_vectors = step == 1 || is_shuffled(step, register_lanes_);
  if (!linear || (state_.mask && !by_vectors)) {
    const Value positions = builder_.as(emit(position), {Base::i64, state_.lanes});
    if (!state_.mask || register_lanes_ == 1) return builder_.gather(base, pointer, positions, state_.mask);
    // Most CPUs would branch for each lane. Some lane is active, so the others can read the first element.
    return builder_.gather(base, pointer, select(state_.mask, positions, 0));
  }
  const Value start = linear->uniform.empty() ? pointer : offset(pointer, emit(linear->uniform), base);
  Value address = offset(start, emit_dim(linear->symbolic, true), base);
  if (by_vectors) return step == 1 ? load_run(type, address, state_.mask) : load_by_shuffles(type, address, step);
  // Single loads are faster than a gather instruction on most CPUs.
  const Value stride = emit_dim(linear->stride);
  Values elements;
  for (int64_t lane = 0; lane < state_.lanes; ++lane) {
    elements.push_back(builder_.load({base}, address));
    address = offset(address, stride, base);
  }
  return builder_.emit(Op::join, type, elements);
}

// AVX has them for 32 and 64 bits, and AVX-512 for all widths. Elsewhere LLVM branches for each lane.
bool FormulaEmitter::has_masked_loads(Base base) const { return register_lanes_ >= (bytes_of(base) >= 4 ? 8 : 16); }

Value FormulaEmitter::load_run(Type type, const Value& address, const Value& mask) {
  if (!mask || register_lanes_ == 1 || has_masked_loads(type.base)) return builder_.load(type, address, mask);
  // Away from the edges, all lanes are active.
  const Variable run(builder_, type);
  builder_.when(
      any(inverted(mask)), [&] { run.set(builder_.load(type, address, mask)); },
      [&] { run.set(builder_.load(type, address)); });
  return run.get();
}

// Runs cover the memory from the lowest element to the highest, and no more: the last may overlap the one before it.
Value FormulaEmitter::load_by_shuffles(Type type, const Value& address, int64_t stride) {
  const auto lanes = static_cast<int>(type.lanes);
  const int64_t lowest = std::min<int64_t>((lanes - 1) * stride, 0);
  const int64_t span = (lanes - 1) * std::abs(stride) + 1;
  std::vector<int> picks(lanes, any_lane);
  Value result;
  for (int64_t covered = 0; covered < span; covered += lanes) {
    const int64_t first = lowest + std::min(covered, span - lanes);
    std::vector<int> wanted_by(lanes, lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t place = lane * stride - first;
      if (picks[lane] != any_lane) {
        picks[lane] = lane;
      } else if (place >= 0 && place < lanes) {
        picks[lane] = static_cast<int>(lanes + place);
        wanted_by[place] = lane;
      }
    }
    const Value mask =
        state_.mask ? builder_.shuffle(state_.mask, builder_.as(0, state_.mask.type()), wanted_by) : Value();
    const Value run = load_run(type, offset(address, first, type.base), mask);
    result = builder_.shuffle(result ? result : run, run, picks);
  }
  return result;
}

// Only windows qualify. They reach a little beyond their tensor at most, and a load far outside it can be very slow,
// even with an empty mask.
bool FormulaEmitter::needs_no_branch(const Expr& side) {
  if (register_lanes_ == 1 || side.index_mask() >> ir::first_reduction_index == 0 || side.reduction_depth() > 0)
    return false;
  int64_t parts = 0;
  bool is_masked = true;
  for_each_part(side, [&](const Expr& part) {
    is_masked = is_masked && ++parts <= most_parts_without_branch && part.kind() != Kind::checked;
    if (!is_masked || part.kind() != Kind::load || is_harmless(part)) return;
    is_masked = bit_width(part.type()) >= 8 && has_masked_loads(storage_base(part.type())) &&
                part.argument(0).kind() == Kind::dim &&
                is_shuffled(constant_stride(part.argument(0), state_.vector_index).value_or(0), register_lanes_);
  });
  return is_masked;
}

}  // namespace onnxc::kernel
