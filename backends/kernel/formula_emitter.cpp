#include "backends/kernel/formula_emitter.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/kernel/elements.h"
#include "backends/kernel/vector_maths.h"
#include "compiler/ir/positions.h"
#include "compiler/support/error.h"

namespace onnxc::kernel {
namespace {

using ir::Expr;
using ir::ScalarOp;
using Kind = Expr::Kind;

/// An index that is wrapped or mirrored is rarely more than one period out, and then needs no division.
Value wrapped(const Value& a, const Value& period) {
  Builder& builder = *a.builder();
  const Variable rest(builder, a.type(), select(a < 0, a + period, select(a < period, a, a - period)));
  builder.when((rest.get() < 0) | (period <= rest.get()),
               [&] { rest.set(apply(ScalarOp::mod, ElementType::i64, {a, period}, ElementType::i64)); });
  return rest.get();
}

/// The quotient or remainder as Dim defines them.
Value divide(const Atom& atom, const Value& a, const Value& b) {
  const bool wants_quotient = atom.kind == Atom::Kind::floor_div;
  Builder& builder = *a.builder();
  if (atom.left.range().min < 0 || atom.right.range().min < 0) {
    if (!wants_quotient && !b.known() && a.lanes() == 1 && b.lanes() == 1) return wrapped(a, b);
    const Value divisor = builder.as(b, b.type());
    const Value rest = apply(ScalarOp::mod, ElementType::i64, {a, divisor}, ElementType::i64);
    return wants_quotient ? apply(ScalarOp::div, ElementType::i64, {a - rest, divisor}, ElementType::i64) : rest;
  }
  const Value divisor = greater(b, 1);
  // Vectors of 32 bits divide by a constant with a multiplication; wider ones go lane by lane.
  constexpr int64_t narrow = std::numeric_limits<int32_t>::max();
  const Base base = b.known() && std::max(atom.left.range().max, *b.known()) <= narrow ? Base::i32 : Base::i64;
  const Value result = binary(wants_quotient ? Op::div_unsigned : Op::rem_unsigned, convert(a, base), divisor);
  return atom.right.range().min > 0 ? convert_unsigned(result, Base::i64) : select(equal(b, 0), 0, result);
}

/// LLVM moves all other arithmetic on indices out of loops, but not this, which it fears may trap.
bool is_open_division(const Atom& atom) {
  return (atom.kind == Atom::Kind::floor_div || atom.kind == Atom::Kind::mod) && !atom.right.is_constant();
}

/// Those that have indices, but none of `unbound`.
void find_open_divisions(const Dim& dim, uint64_t unbound, std::vector<Dim>& found) {
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->index_mask == 0 || atom->kind == Atom::Kind::index) continue;
      if (is_open_division(*atom) && (atom->index_mask & unbound) == 0) {
        found.push_back(Dim::of(atom));
      } else {
        find_open_divisions(atom->left, unbound, found);
        find_open_divisions(atom->right, unbound, found);
      }
    }
  }
}

}  // namespace

FormulaEmitter::FormulaEmitter(Frame& frame, int64_t lanes)
    : frame_(frame), builder_(frame.builder()), register_lanes_(lanes) {}

int64_t FormulaEmitter::set_extra_operand(const Value& pointer) {
  extra_operand_ = pointer;
  return std::ssize(frame_.node().operands());
}

void FormulaEmitter::scoped(State state, const Body& body) {
  State outer = std::exchange(state_, std::move(state));
  computed_.emplace_back();
  body();
  computed_.pop_back();
  state_ = std::move(outer);
}

void FormulaEmitter::with_indices(int64_t first, const Values& values, const Body& body) {
  State state = state_;
  for (const Value& value : values) state.indices[first++] = value;
  scoped(std::move(state), body);
}

void FormulaEmitter::with_vector(int64_t index, const Value& first, int64_t lanes, const Value& mask,
                                 const Body& body) {
  State state{state_.indices, lanes == 1 ? -1 : index, lanes, mask};
  state.indices[index] = first;
  scoped(std::move(state), body);
}

void FormulaEmitter::for_each_vector(int64_t index, const Value& start, const Value& count, const Dim& extent,
                                     int64_t widest, const std::function<void(Value)>& body) {
  Value done = 0;
  const auto whole_vectors = [&](int64_t lanes) {
    const Value whole = mod(extent, lanes) == 0 ? count : count - remainder(count, lanes);
    builder_.loop(start + done, start + whole, lanes,
                  [&](const Value& at) { with_vector(index, at, lanes, {}, [&] { body(at); }); });
    done = whole;
    return mod(extent, lanes) == 0;
  };
  if (widest > register_lanes_ && extent.range().max >= widest && whole_vectors(widest)) return;
  const int64_t lanes = std::min(widest, register_lanes_);
  if (extent.range().max >= lanes && whole_vectors(lanes)) return;
  builder_.when(done < count, [&] {
    const Dim rest = mod(extent, lanes);
    const Value active = rest.is_constant() ? rest.value() : convert(count - done, Base::i32);
    const Value at = start + done;
    if (active.known() == 1) return with_vector(index, at, 1, {}, [&] { body(at); });
    with_vector(index, at, lanes, builder_.iota({Base::i32, lanes}) < active, [&] { body(at); });
  });
}

bool FormulaEmitter::varies(uint64_t index_mask) const {
  return state_.vector_index >= 0 && (index_mask & index_bit(state_.vector_index)) != 0;
}

const Value* FormulaEmitter::find(const Expr& expr) const {
  for (const auto& scope : computed_) {
    if (const auto found = scope.find(expr); found != scope.end()) return &found->second;
  }
  return nullptr;
}

bool FormulaEmitter::is_harmless(const Expr& expr) {
  if (const auto found = harmless_.find(expr); found != harmless_.end()) return found->second;
  bool harmless = expr.kind() != Kind::reduce && expr.kind() != Kind::checked &&
                  std::ranges::all_of(expr.arguments(), [&](const Expr& argument) { return is_harmless(argument); });
  if (harmless && expr.kind() == Kind::load && expr.operand() < std::ssize(frame_.node().operands())) {
    const Expr& position = expr.argument(0);
    const Dim count = frame_.node().operand(expr.operand()).type().element_count();
    harmless = position.kind() == Kind::dim && provably_at_most(0, position.dim()) &&
               provably_at_most(position.dim() + 1, count);
  }
  return harmless_[expr] = harmless;
}

void FormulaEmitter::hoist(const Expr& expr) {
  uint64_t unbound = ~uint64_t{0};
  for (const auto& [index, value] : state_.indices) unbound &= ~index_bit(index);
  std::unordered_set<const void*> seen;
  hoist(expr, unbound, seen);
}

void FormulaEmitter::hoist(const Expr& expr, uint64_t unbound, std::unordered_set<const void*>& seen) {
  if (!seen.insert(expr.identity()).second) return;
  if ((expr.index_mask() & unbound) == 0) {
    emit(expr);
    return;
  }
  if (expr.kind() == Kind::dim) {
    std::vector<Dim> divisions;
    find_open_divisions(expr.dim(), unbound, divisions);
    for (const Dim& division : divisions) {
      if (!varies(division.index_mask())) emit(division);
    }
  }
  // What an empty reduction would read may not exist. It hoists for itself, behind a test.
  if (expr.kind() == Kind::reduce && expr.extent().range().min <= 0) return;
  for (size_t k = 0; k < expr.arguments().size(); ++k) {
    if (k == 0 || !expr.is(ScalarOp::select) || is_harmless(expr.argument(k))) hoist(expr.argument(k), unbound, seen);
  }
}

Value FormulaEmitter::emit(const Expr& expr) {
  if (const Value* found = find(expr)) return *found;
  const Value value = emit_new(expr);
  computed_.back()[expr] = value;
  return value;
}

Value FormulaEmitter::emit_new(const Expr& expr) {
  switch (expr.kind()) {
    case Kind::constant:
      return element_constant(builder_, expr.value());
    case Kind::dim: {
      // A position may have one of these several times over.
      std::vector<Dim> divisions;
      find_open_divisions(expr.dim(), 0, divisions);
      for (const Dim& division : divisions) {
        if (division != expr.dim() && !varies(division.index_mask())) emit(division);
      }
      const Value value = emit_dim(expr.dim());
      return builder_.as(value, value.type());
    }
    case Kind::load:
      return emit_load(expr);
    case Kind::reduce:
      return emit_reduction(expr);
    case Kind::checked:
      return emit_checked(expr);
    case Kind::accumulator:
      bug("an accumulator is outside an epilogue");
    case Kind::apply:
      break;
  }
  if (expr.is(ScalarOp::select) && !(is_harmless(expr.argument(1)) && is_harmless(expr.argument(2))))
    return emit_select(expr);
  if (register_lanes_ > 1 && varies(expr.index_mask())) {
    if (const Value value = emit_index_comparison(expr)) return value;
    if (const Value value = emit_index_cast(expr)) return value;
  }
  Values arguments;
  for (const Expr& argument : expr.arguments()) arguments.push_back(emit(argument));
  if (register_lanes_ > 1) {
    if (const Value value = vector_function(expr, arguments)) return value;
  }
  return apply(expr.op(), expr.arguments().back().type(), arguments, expr.type());
}

Value FormulaEmitter::emit_dim(const Dim& dim, bool first_lane) {
  if (dim.index_mask() == 0) return frame_.size(dim);
  if (!first_lane && varies(dim.index_mask())) {
    if (const std::optional<Dim> stride = stride_along(dim, state_.vector_index)) {
      const Value first = emit_dim(dim, true);
      const Value step = emit_dim(*stride);
      return first + builder_.iota({Base::i64, state_.lanes}) * step;
    }
  }
  Value sum = dim.offset();
  for (const Term& term : dim.terms()) {
    Value product = term.coefficient;
    for (const auto& atom : term.factors) {
      if (atom->index_mask == 0) {
        product = product * frame_.size(Dim::of(atom));
        continue;
      }
      const Value* hoisted = is_open_division(*atom) && !varies(atom->index_mask) ? find(Dim::of(atom)) : nullptr;
      product = product * (hoisted != nullptr ? *hoisted : emit_atom(*atom, first_lane));
    }
    sum = sum + product;
  }
  return sum;
}

Value FormulaEmitter::emit_atom(const Atom& atom, bool first_lane) {
  if (atom.kind == Atom::Kind::index) {
    const Value& first = state_.indices.at(atom.number);
    return first_lane || atom.number != state_.vector_index ? first : first + builder_.iota({Base::i64, state_.lanes});
  }
  const Value left = emit_dim(atom.left, first_lane);
  const Value right = emit_dim(atom.right, first_lane);
  if (atom.kind == Atom::Kind::min) return lesser(left, right);
  if (atom.kind == Atom::Kind::max) return greater(left, right);
  return divide(atom, builder_.as(left, left.type()), right);
}

// Lanes differ by little, so the first can be clamped without changing the answer in any.
Value FormulaEmitter::emit_index_comparison(const Expr& comparison) {
  constexpr int64_t limit = 1 << 30;
  const std::optional<Dim> slack = slack_of(comparison);
  if (!slack) return {};
  const std::optional<int64_t> stride = ir::constant_stride(*slack, state_.vector_index);
  if (!stride || *stride < -limit / state_.lanes || *stride > limit / state_.lanes) return {};
  Value first = emit_dim(*slack, true);
  if (slack->range().min < -limit) first = greater(first, -limit);
  if (slack->range().max > limit) first = lesser(first, limit);
  return builder_.iota({Base::i32, state_.lanes}) * -*stride <= (first.known() ? first : convert(first, Base::i32));
}

// Before AVX-512, vectors of 64-bit integers become floats lane by lane.
Value FormulaEmitter::emit_index_cast(const Expr& cast) {
  if (!cast.is(ScalarOp::cast) || !is_float(cast.type()) || cast.argument(0).kind() != Kind::dim) return {};
  const Range range = cast.argument(0).dim().range();
  if (!std::in_range<int32_t>(range.min) || !std::in_range<int32_t>(range.max)) return {};
  return apply(ScalarOp::cast, ElementType::i32, {convert(emit(cast.argument(0)), Base::i32)}, cast.type());
}

// Unless it needs no branch, a side runs only if some lane takes it, so its scalar loads and checks need no mask.
Value FormulaEmitter::emit_select(const Expr& choice) {
  const Value condition = emit(choice.argument(0));
  const Type type{register_base(choice.type()), varies(choice.index_mask()) ? state_.lanes : 1};
  const auto side = [&](const Expr& expr, Value taken) {
    if (is_harmless(expr) || find(expr) != nullptr) return emit(expr);
    State state = state_;
    if (taken.lanes() > 1) state.mask = taken = state.mask ? taken & state.mask : taken;
    const Variable value(builder_, type, 0);
    const auto evaluate = [&] { scoped(state, [&] { value.set(emit(expr)); }); };
    builder_.when(taken.lanes() > 1 && needs_no_branch(expr) ? Value(1) : any(taken), evaluate);
    return value.get();
  };
  const Value if_true = side(choice.argument(1), condition);
  return select(condition, if_true, side(choice.argument(2), inverted(condition)));
}

Value FormulaEmitter::emit_checked(const Expr& checked) {
  Value broken = inverted(emit(checked.argument(0)));
  if (broken.lanes() > 1 && state_.mask) broken = broken & state_.mask;
  builder_.when(any(broken), [&] { frame_.fail(checked.message()); });
  return emit(checked.argument(1));
}

}  // namespace onnxc::kernel
