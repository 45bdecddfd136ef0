#include "backends/cpu/kernels/attention_parts.h"
#include "backends/kernel/maths.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
/// From one more on, the register tile makes up for copying the keys and values.
constexpr int64_t most_streamed_queries = 6;
constexpr int64_t largest_group = 128;

/// Whether keys and values stay the same over each `group` steps along the last batch axis.
bool is_shared(const ir::FusedAttention& op, int64_t group) {
  const int64_t axis = std::ssize(op.shape) - 3;
  if (mod(op.shape[axis], group) != 0) return false;
  const int64_t spare = axis + 3;
  const Dim head = Dim::index(axis, floor_div(op.shape[axis], group)) * group + Dim::index(spare, group);
  const Substitution split = [&](const Atom& atom) {
    return atom.kind == Atom::Kind::index && atom.number == axis ? std::optional(head) : std::nullopt;
  };
  return ((substitute(op.key, split).index_mask() | substitute(op.value, split).index_mask()) & index_bit(spare)) == 0;
}

int64_t group_size(const ir::FusedAttention& op) {
  for (int64_t group = largest_group; op.shape.size() > 2 && group > 1; --group) {
    if (is_shared(op, group)) return group;
  }
  return 1;
}

}  // namespace

AttentionParts::AttentionParts(Frame& frame, const CpuTarget& target, const ir::RaggedAttention& ragged)
    : frame(frame),
      builder(frame.builder()),
      emitter(frame, target.lanes),
      op(ragged.attention),
      lanes(target.lanes),
      row_axis(std::ssize(op.shape) - 2),
      heads(product(std::span(op.shape).first(row_axis))),
      queries(op.shape[row_axis]),
      width(op.shape.back()),
      group(group_size(*frame.node().as<ir::FusedAttention>())),
      lengths(ragged.lengths),
      key_extent(lengths.keys.empty() ? op.keys : Dim::symbol("keys", {0, op.keys.range().max})),
      widens_halves_(target.has("f16c") || target.has("neon")) {}

Value AttentionParts::count_of(const Expr& length, const Dim& all) {
  if (length.empty()) return size(all);
  // In a scope of its own, since the caller may be inside a branch.
  Value count;
  emitter.with_indices(0, {}, [&] { count = emitter.emit(length); });
  return lesser(greater(count, 0), size(all));
}

Value AttentionParts::emit(const Expr& element) {
  const Expr& stored = element.is(ir::ScalarOp::cast) ? element.argument(0) : element;
  if (!widens_halves_ || element.type() != ElementType::f32 || stored.kind() != Expr::Kind::load ||
      stored.type() != ElementType::f16)
    return emitter.emit(element);
  const Value bits = emitter.emit(Expr::load(stored.operand(), ElementType::u16, stored.argument(0)));
  return builder.emit(Op::widen_half, {Base::f32, bits.lanes()}, {bits});
}

Value AttentionParts::whole_register(const Expr& element, double fill) {
  const Value value = builder.as(emit(element), vector());
  const Value active = emitter.lanes() == 1 ? builder.iota({Base::i32, lanes}) < 1 : emitter.mask();
  return active ? select(active, value, fill) : value;
}

void AttentionParts::evaluate_row(const Expr& element, const Value& row, const Value& first, const Value& count,
                                  const Dim& length, double fill, const std::function<void(Value, Value)>& use) {
  builder.when(0 < count, [&] {
    emitter.with_indices(row_axis, {row}, [&] {
      emitter.hoist(element);
      emitter.for_each_vector(row_axis + 1, first, count, length, lanes,
                              [&](const Value& column) { use(column, whole_register(element, fill)); });
    });
  });
}

void AttentionParts::evaluate_column(const Expr& element, const Value& column,
                                     const std::function<void(Value, Value)>& use) {
  const Value count = key_count();
  builder.when(0 < count, [&] {
    emitter.with_indices(row_axis + 1, {column}, [&] {
      emitter.hoist(element);
      emitter.for_each_vector(row_axis, 0, count, key_extent, lanes,
                              [&](const Value& row) { use(row, whole_register(element, 0)); });
    });
  });
}

void AttentionParts::store_query(const Value& row, const Value& target) {
  evaluate_row(op.query, row, 0, size(op.depth), op.depth, 0,
               [&](const Value& at, const Value& value) { builder.store(offset(target, at), value); });
}

AttentionParts::Weights AttentionParts::exponentiate(const Value& row, const Value& scores, const Value& first,
                                                     const Value& count) {
  const Value by_key = offset(scores, -first);
  Expr product = Expr::load(emitter.set_extra_operand(by_key), ElementType::f32, Dim::index(row_axis + 1, op.keys));
  if (!op.mask.empty()) product = select(op.mask, product, Expr::constant(ElementType::f32, 0));
  const Variable largest(builder, vector(), lowest_shift);
  // This maximum passes over a NaN, which reaches the sum all the same.
  evaluate_row(op.bias.empty() ? product : product + op.bias, row, first, count, key_extent, minus_infinity,
               [&](const Value& at, const Value& score) {
                 if (!op.bias.empty() || emitter.mask() || emitter.lanes() == 1)
                   builder.store(offset(by_key, at), score);
                 largest.set(greater(score, largest.get()));
               });
  const Value shift = fold_lanes(largest.get(), greater);
  const Variable sums(builder, vector(), 0);
  builder.loop(0, count, lanes, [&](const Value& at) {
    const Value weight = exp_of_nonpositive(builder.load(vector(), offset(scores, at)) - shift);
    builder.store(offset(scores, at), weight);
    sums.set(sums.get() + weight);
  });
  return {shift, sums.get()};
}

void AttentionParts::write_output(const Value& row, const Value& sums, const Value& total) {
  std::vector<Dim> index = indices_over(op.shape);
  index.back() = 0;
  const Dim start = flatten_index(permuted(index, op.order), frame.node().result().shape());
  // A wholly hidden row has the total 0, and so comes out as NaN, as its softmax does.
  const Value scale = builder.as(select(0 < size(op.keys), 1 / total, 0), {Base::f32});
  emitter.with_indices(row_axis, {row}, [&] {
    const Value target = offset(frame.result(), emitter.emit(start));
    emitter.for_each_vector(row_axis + 1, width, lanes, [&](const Value& at) {
      const Value output = builder.load({Base::f32, emitter.lanes()}, offset(sums, at)) * scale;
      builder.store(offset(target, at), op.zero_nan_rows ? select(0 < total, output, 0) : output, emitter.mask());
    });
  });
}

void generate_attention(Frame& frame, const CpuTarget& target, Microkernels& microkernels) {
  if (frame.node().result().type().element_count() == 0) return;
  const ir::RaggedAttention guarded{*frame.node().as<ir::FusedAttention>(), {}};
  const ir::RaggedAttention ragged = split_lengths(guarded.attention);
  // Where the queries end too, they are as many as the keys. A few of those take too little time for that to matter.
  AttentionParts parts(frame, target, ragged.lengths.queries.empty() ? ragged : guarded);
  AttentionParts tiled_parts(frame, target, ragged);
  const ir::FusedAttention& op = parts.op;
  frame.launch().flops = 2 * parts.heads * parts.queries * op.keys * (op.depth + parts.width);
  frame.launch().cycles = ceil_div(frame.launch().flops, 2 * target.lanes) + parts.heads * op.keys * op.depth;
  // Few queries over as few keys are too quick to be worth the code of a second form.
  const Dim streamed = provably_at_most(op.keys, parts.queries) ? 0 : is_less(parts.queries, most_streamed_queries + 1);
  frame.builder().when(
      equal(frame.size(streamed), 1), [&] { generate_streamed_attention(parts, target, streamed); },
      [&] { generate_tiled_attention(tiled_parts, target, microkernels, 1 - streamed); });
}

}  // namespace onnxc::backends::cpu
