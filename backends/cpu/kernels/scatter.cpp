// Scatters. Each task owns a part of the result. It copies that part, and then goes through all the updates in order
// and applies those that fall into it, so tasks never wait for each other and the order of colliding updates is kept.
//
// Where the formula shows that a row of updates goes to neighbouring positions, a task looks at the first one only. Any
// other positions are computed a vector at a time, and a vector that turns out to be neighbours is applied as one.
// Where it bounds the positions of a row, as for ScatterElements along an inner axis, other tasks skip that row.

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/buffer_elements.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/positions.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// What the thread pool wants for each thread, twice over, since the tasks repeat some work.
constexpr int64_t cycles_per_task = 16'000;
/// Every owner reads all positions, so unless they come in rows, more than these only add traffic.
constexpr int64_t most_owners_of_elements = 4;
/// Whether a row is its own is a branch that a task cannot predict, which costs about as much as applying these bytes.
constexpr int64_t row_bytes_per_owner = 64;
/// Neighbouring parts share a cache line, which must get few of the updates.
constexpr int64_t smallest_part_bytes = 16 << 10;
constexpr int64_t narrowest_mask = 8;

/// Inclusive.
struct Bounds {
  Dim low;
  Dim high;
};

/// Of an integer formula in the runs that do not fail, from the checks on its indices.
std::optional<Bounds> bounds_of(const Expr& formula) {
  if (formula.kind() == Expr::Kind::dim) return Bounds{formula.dim(), formula.dim()};
  if (formula.kind() == Expr::Kind::checked) {
    const Expr limit = conjuncts_of(formula.argument(0)).back();
    if (!limit.is(ir::ScalarOp::less) || limit.argument(1).kind() != Expr::Kind::dim) return std::nullopt;
    const Dim& extent = limit.argument(1).dim();
    if (formula.argument(0) != in_bounds(formula.argument(1), extent)) return std::nullopt;
    return Bounds{0, extent - 1};
  }
  if (formula.kind() != Expr::Kind::apply || !is_signed_integer(formula.type())) return std::nullopt;
  if (formula.is(ir::ScalarOp::cast)) {
    std::optional<Bounds> own = bounds_of(formula.argument(0));
    const bool fits =
        own && own->low.range().min >= 0 && own->high.range().max <= Scalar::highest(formula.type()).as_int();
    return fits ? own : std::nullopt;
  }
  if (formula.type() != ElementType::i64 || !(formula.is(ir::ScalarOp::add) || formula.is(ir::ScalarOp::mul)))
    return std::nullopt;
  const std::optional<Bounds> a = bounds_of(formula.argument(0));
  const std::optional<Bounds> b = a ? bounds_of(formula.argument(1)) : std::nullopt;
  if (!b) return std::nullopt;
  if (formula.is(ir::ScalarOp::add)) return Bounds{a->low + b->low, a->high + b->high};
  if (a->low.range().min < 0 || b->low.range().min < 0) return std::nullopt;
  return Bounds{a->low * b->low, a->high * b->high};
}

/// The positions that a row of updates can have, if they differ from row to row.
std::optional<Bounds> reach_of_rows(const ir::Scatter& op) {
  const int64_t last = std::ssize(op.shape) - 1;
  const auto never_falls = [&](const Dim& bound) { return stride_along(bound, last).value_or(-1).range().min >= 0; };
  const std::optional<Bounds> each = bounds_of(op.position);
  if (!each || !never_falls(each->low) || !never_falls(each->high)) return std::nullopt;
  const Bounds all{substitute(each->low, ir::index_to(last, 0)),
                   substitute(each->high, ir::index_to(last, op.shape.back() - 1))};
  return (all.low.index_mask() & index_bit(0)) != 0 ? std::optional(all) : std::nullopt;
}

/// The scatter with formulas over at least one axis, and no axis of size 1 besides.
ir::Scatter with_formulas(const ir::Node& node) {
  ir::Scatter op = *node.as<ir::Scatter>();
  if (op.position.empty()) {
    op.shape = {node.operand(2).type().element_count()};
    const Dim index = Dim::index(0, op.shape[0]);
    op.position = Expr::load(1, ElementType::i64, index);
    op.update = Expr::load(2, node.result().element(), index);
    return op;
  }
  Shape shape;
  std::vector<Dim> index;
  for (const Dim& extent : op.shape) {
    index.push_back(extent == 1 ? 0 : Dim::index(std::ssize(shape), extent));
    if (extent != 1) shape.push_back(extent);
  }
  op.shape = shape.empty() ? Shape{1} : shape;
  op.position = at_index(op.position, index);
  op.update = at_index(op.update, index);
  return op;
}

class ScatterGenerator {
 public:
  ScatterGenerator(Frame& frame, const CpuTarget& target)
      : frame_(frame),
        builder_(frame.builder()),
        emitter_(frame, target.lanes),
        op_(with_formulas(frame.node())),
        type_(frame.node().result().type()),
        result_(op_.in_place ? frame.operand(0) : frame.result(), type_.element),
        last_(std::ssize(op_.shape) - 1),
        lanes_(std::min(std::max(target.lanes, narrowest_mask),
                        static_cast<int64_t>(std::bit_floor<uint64_t>(op_.shape.back().range().max | 1)))),
        in_rows_(op_.position.depends_on(last_) && is_contiguous(op_.position, last_)),
        reach_(in_rows_ ? std::nullopt : reach_of_rows(op_)) {}

  void generate() {
    const Dim count = type_.element_count();
    const Dim updates = product(op_.shape);
    KernelLaunch& launch = frame_.launch();
    launch.cycles = (in_rows_ ? ceil_div(updates, 2) : 2 * updates) + (op_.in_place ? 0 : ceil_div(type_.bytes(), 8));
    const Dim useful = min(useful_owners(), floor_div(type_.bytes(), smallest_part_bytes));
    const Dim owners = max(min(min(thread_count(), useful), floor_div(launch.cycles, cycles_per_task)), 1);
    launch.tasks = owners;
    const Value part = frame_.size(ceil_div(count, owners * cache_line) * cache_line);
    frame_.for_each_task([&](const Value& task) {
      begin_ = lesser(task * part, frame_.size(count));
      end_ = lesser(begin_ + part, frame_.size(count));
      if (!op_.in_place) {
        const Value target = result_.from(begin_).pointer();
        const Value source = operand_elements(frame_, 0).from(begin_).pointer();
        builder_.copy(target, source, (end_ - begin_) * bytes_of(storage_base(type_.element)));
      }
      if (updates != 0) builder_.when(0 < frame_.size(updates), [&] { loop_over(0); });
    });
  }

 private:
  [[nodiscard]] Dim useful_owners() const {
    const Dim for_the_copy = op_.in_place ? 0 : floor_div(type_.element_count(), max(product(op_.shape), 1));
    if (in_rows_)
      return for_the_copy + floor_div(ir::Type{type_.element, {op_.shape.back()}}.bytes(), row_bytes_per_owner);
    return for_the_copy + most_owners_of_elements + (reach_ ? op_.shape.front() : 0);
  }

  /// The first and the last task also take what lies outside the result, so that some task checks every index.
  Value may_own_row() {
    const Value low = emitter_.emit(reach_.value().low);
    const Value high = greater(emitter_.emit(reach_.value().high), low);
    const Value is_first = equal(begin_, 0);
    const Value is_last = equal(end_, frame_.size(type_.element_count()));
    const Value is_not_before = is_first | (begin_ <= high);
    return is_not_before & (is_last | (low < end_));
  }

  void loop_over(int64_t axis) {
    emitter_.hoist(op_.position);
    if (axis == last_ && in_rows_) return apply_row();
    if (axis == last_) return builder_.when(reach_ ? may_own_row() : Value(1), [&] { apply_elements(); });
    builder_.loop(frame_.size(op_.shape[axis]),
                  [&](const Value& at) { emitter_.with_indices(axis, {at}, [&] { loop_over(axis + 1); }); });
  }

  Value lanes_of(const Expr& formula, int64_t lanes) {
    const Value value = emitter_.emit(formula);
    return builder_.as(value, {value.base(), lanes});
  }

  /// To the neighbours from `position` on.
  void write(const Value& position, const Value& update) const {
    if (!op_.combine) return result_.set(position, update);
    const Value before = result_.get(position, update.lanes());
    result_.set(position, apply(combiner_of(*op_.combine), type_.element, {before, update}, type_.element));
  }

  void apply_row() {
    Value start;
    emitter_.with_indices(last_, {0}, [&] { start = emitter_.emit(op_.position); });
    const Value length = frame_.size(op_.shape.back());
    const auto apply_part = [&](const Value& first, const Value& end) {
      emitter_.with_indices(0, {}, [&] {
        emitter_.hoist(op_.update);
        for_each_stretch(builder_, first, end, lanes_, [&](const Value& at, int64_t lanes) {
          emitter_.with_vector(last_, at, lanes, {}, [&] { write(start + at, lanes_of(op_.update, lanes)); });
        });
      });
    };
    const Value first = greater(begin_ - start, 0);
    const Value end = lesser(end_ - start, length);
    // The bounds of a whole row are simpler, and often constant.
    builder_.when(first < end, [&] {
      builder_.when(equal(end - first, length), [&] { apply_part(0, length); }, [&] { apply_part(first, end); });
    });
  }

  void apply_elements() {
    const int64_t widest = lanes_ < narrowest_mask ? 1 : lanes_;
    for_each_stretch(builder_, 0, frame_.size(op_.shape.back()), widest, [&](const Value& at, int64_t lanes) {
      emitter_.with_vector(last_, at, lanes, {}, [&] {
        const Value positions = lanes_of(op_.position, lanes);
        const Value distance = positions - begin_;
        const Value is_own = binary(Op::less_unsigned, distance, end_ - begin_);
        builder_.when(any(is_own), [&] { apply_vector(positions, is_own, lanes_of(op_.update, lanes)); });
      });
    });
  }

  void apply_vector(const Value& positions, const Value& is_own, const Value& updates) {
    if (positions.lanes() == 1) return write(positions, updates);
    const Value first = extract(positions, 0, 1);
    const Value is_neighbour = equal(positions, first + builder_.iota(positions.type()));
    const auto one_by_one = [&] {
      const Elements places(frame_.scratch(lanes_, Base::i64), ElementType::i64);
      const Elements values(frame_.scratch(lanes_, storage_base(type_.element)), type_.element);
      places.set(0, positions);
      values.set(0, updates);
      for_each_set_lane(is_own, [&](const Value& lane) {
        const Value position = places.get(lane);
        write(position, values.get(lane));
      });
    };
    builder_.when(any(inverted(is_neighbour & is_own)), one_by_one, [&] { write(first, updates); });
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  ir::Scatter op_;
  const ir::Type& type_;
  Elements result_;
  int64_t last_;
  int64_t lanes_;
  bool in_rows_;
  std::optional<Bounds> reach_;
  /// The positions that the current task owns.
  Value begin_;
  Value end_;
};

}  // namespace

void generate_scatter(Frame& frame, const CpuTarget& target) { ScatterGenerator(frame, target).generate(); }

}  // namespace onnxc::backends::cpu
