#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/attention_parts.h"
#include "backends/kernel/elements.h"
#include "backends/kernel/maths.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// Few enough that some hundred keys of a few heads divide evenly among threads. It does not depend on the number of
/// threads, so that neither does the result.
constexpr int64_t keys_per_part = 128;
/// Rows that go through the keys together. More would leave too few registers for each.
constexpr int64_t most_rows = 4;
constexpr int64_t line_elements = 16;

bool is_whole_element(const Expr& load, const Expr& element) {
  return element.is(ir::ScalarOp::cast) ? is_whole_element(load, element.argument(0)) : element == load;
}

/// The sum of the lanes of each of a few `vectors`, as the lanes of one. Their number is a power of two.
Value sums_of_lanes(Values vectors) {
  Builder& builder = *vectors.front().builder();
  const int64_t count = std::ssize(vectors);
  const auto add_neighbours = [&](const Value& a, const Value& b, int64_t lanes) {
    std::vector<int> even;
    std::vector<int> odd;
    for (int lane = 0; lane < lanes; ++lane) {
      even.push_back(2 * lane);
      odd.push_back(2 * lane + 1);
    }
    const Value first = builder.shuffle(a, b, even);
    return first + builder.shuffle(a, b, odd);
  };
  for (; vectors.size() > 1; vectors.resize(vectors.size() / 2)) {
    for (size_t k = 0; k < vectors.size() / 2; ++k)
      vectors[k] = add_neighbours(vectors[2 * k], vectors[2 * k + 1], vectors[2 * k].lanes());
  }
  Value sums = vectors.front();
  while (sums.lanes() > count) sums = add_neighbours(sums, sums, sums.lanes() / 2);
  return sums;
}

/// A unit is a group of heads with the same keys and values, and its rows are the queries of all those heads. A task
/// takes the rows of a unit through a part of the keys. A closing task adds up the parts of one row.
class StreamedAttention {
 public:
  StreamedAttention(AttentionParts& parts, const CpuTarget& target)
      : parts_(parts),
        builder_(parts.builder),
        emitter_(parts.emitter),
        op_(parts.op),
        sum_registers_(target.registers * 3 / 4),
        units_(floor_div(parts.heads, parts.group)),
        unit_rows_(parts.group * parts.queries),
        part_count_(max(ceil_div(op_.keys, keys_per_part), 1)),
        part_keys_(is_ragged() ? keys_per_part : in_lines(ceil_div(op_.keys, part_count_))),
        query_stride_(in_lines(op_.depth)),
        part_stride_(in_lines(parts.width) + line_elements) {
    const int64_t certain_rows = unit_rows_.is_constant() ? unit_rows_.value() : parts.group;
    rows_ = ceil_div(certain_rows, ceil_div(certain_rows, most_rows)).value();
  }

  void generate(const Dim& used) {
    Frame& frame = parts_.frame;
    KernelLaunch& launch = frame.launch();
    const Dim tasks = units_ * part_count_;
    launch.tasks = launch.tasks + used * tasks;
    launch.closing_tasks = used * units_ * unit_rows_;
    launch.closing_cycles = launch.closing_tasks * part_count_ * ceil_div(part_stride_, 2);
    common_ = frame.common(launch.closing_tasks * part_count_ * part_stride_);
    queries_ = frame.scratch(rows_ * query_stride_);
    scores_ = frame.scratch(rows_ * keys_per_part);
    outputs_ = frame.scratch(part_stride_);
    frame.for_each_task([&](const Value& task) {
      builder_.when(
          task < size(tasks),
          [&] {
            const Part part = part_of(task);
            builder_.when(is_ragged() ? (0 < part.count) | equal(part.number, 0) : Value(1), [&] { take_part(part); });
          },
          [&] { add_up_parts(task - size(tasks)); });
    });
  }

 private:
  struct Part {
    Value unit;
    Value number;
    Values head;
    Value first_key;
    /// Not positive after the end of a sequence.
    Value count;
  };

  [[nodiscard]] bool is_ragged() const { return !parts_.lengths.keys.empty(); }

  Value keys_of(const Values& head) {
    Value count;
    emitter_.with_indices(0, head, [&] { count = parts_.key_count(); });
    return count;
  }

  static Dim in_lines(const Dim& count) { return ceil_div(count, line_elements) * line_elements; }
  Value size(const Dim& dim) { return parts_.size(dim); }

  Part part_of(const Value& task) {
    const Value unit = quotient(task, size(part_count_));
    const Value number = remainder(task, size(part_count_));
    const Values head = parts_.head_indices(unit * parts_.group);
    const Value first_key = number * size(part_keys_);
    return {unit, number, head, first_key, lesser(keys_of(head) - first_key, size(part_keys_))};
  }

  /// The weighted sums of a row over a part, and after them its shift and the total of its weights.
  Value sums_of(const Value& unit, const Value& row, const Value& part) {
    return offset(common_, ((unit * size(unit_rows_) + row) * size(part_count_) + part) * size(part_stride_));
  }
  Value shift_of(const Value& sums) { return offset(sums, size(part_stride_) - 2); }
  Value total_of(const Value& sums) { return offset(sums, size(part_stride_) - 1); }

  /// Binds the head of a row, and gives `body` its query.
  void with_row(const Value& unit, const Value& row, const std::function<void(Value)>& body) {
    const Value head = unit * parts_.group + remainder(row, parts_.group);
    emitter_.with_indices(0, parts_.head_indices(head), [&] { body(quotient(row, parts_.group)); });
  }

  void with_key(const Part& part, const Value& key, const FormulaEmitter::Body& body) {
    Values indices = part.head;
    indices.push_back(part.first_key + key);
    emitter_.with_indices(0, indices, body);
  }

  /// Fetches the line in which `element` is at a column. Memory is never idle: the values of a part are fetched while
  /// going through its keys, and the keys of the next while going through the values.
  void prefetch(const Expr& element, const Part& part, const Value& key, const Value& column) {
    with_key(part, key, [&] {
      emitter_.with_indices(parts_.row_axis + 1, {column}, [&] {
        for_each_part(element, [&](const Expr& load) {
          if (load.kind() != Expr::Kind::load || bit_width(load.type()) < 8 || !load.depends_on(parts_.row_axis))
            return;
          // A position that comes from a page table is safe to work out only where no condition guards it.
          const bool is_paged = is_ragged() && is_whole_element(load, element);
          const bool is_table = is_ragged() && !load.depends_on(parts_.row_axis + 1);
          if (is_table || (load.argument(0).kind() != Expr::Kind::dim && !is_paged)) return;
          const Value position = emitter_.emit(load.argument(0));
          builder_.prefetch(offset(parts_.frame.operand(load.operand()), position, storage_base(load.type())));
        });
      });
    });
  }

  /// The part that this thread is likely to take next. After the end of a sequence, that is the first of the next unit.
  Part following(const Part& part) {
    const Value task = part.unit * size(part_count_) + part.number;
    const Value is_last = keys_of(part.head) <= part.first_key + size(part_keys_);
    const Value next_unit = lesser(part.unit + 1, size(units_) - 1) * size(part_count_);
    return part_of(select(is_last, next_unit, task + 1));
  }

  void take_part(const Part& part) {
    const Value& count = part.count;
    builder_.loop(0, size(unit_rows_), rows_, [&](const Value& first_row) {
      // Past the end, the last row is repeated.
      const auto row_at = [&](const Value& k) { return lesser(first_row + k, size(unit_rows_) - 1); };
      builder_.loop(rows_, [&](const Value& k) {
        with_row(part.unit, row_at(k),
                 [&](const Value& query) { parts_.store_query(query, offset(queries_, k * size(query_stride_))); });
      });
      multiply_keys(part, count);
      builder_.loop(rows_, [&](const Value& k) {
        with_row(part.unit, row_at(k), [&](const Value& query) {
          const auto weights = parts_.exponentiate(query, offset(scores_, k * keys_per_part), part.first_key, count);
          const Value sums = sums_of(part.unit, row_at(k), part.number);
          builder_.store(shift_of(sums), weights.shift);
          builder_.store(total_of(sums), fold_lanes(weights.sums, std::plus()));
        });
      });
      Values targets;
      for (int64_t k = 0; k < rows_; ++k) targets.push_back(sums_of(part.unit, row_at(k), part.number));
      multiply_values(part, targets);
    });
  }

  std::vector<Variable> zeroed(int64_t count, Type type) {
    std::vector<Variable> variables;
    while (std::ssize(variables) < count) variables.emplace_back(builder_, type, 0);
    return variables;
  }

  void multiply_keys(const Part& part, const Value& count) {
    const int64_t keys = 4 * (rows_ + 1) <= sum_registers_ ? 4 : 2;
    builder_.loop(0, count, keys, [&](const Value& first) {
      for (int64_t key = 0; key < keys; ++key) {
        builder_.loop(0, size(parts_.width), line_elements,
                      [&](const Value& column) { prefetch(op_.value, part, lesser(first + key, count - 1), column); });
      }
      const std::vector<Variable> sums = zeroed(keys * rows_, parts_.vector());
      emitter_.for_each_vector(parts_.row_axis + 1, op_.depth, parts_.lanes, [&](const Value& at) {
        Values factors;
        for (int64_t key = 0; key < keys; ++key)
          with_key(part, lesser(first + key, count - 1), [&] { factors.push_back(parts_.whole_register(op_.key, 0)); });
        for (int64_t row = 0; row < rows_; ++row) {
          const Value query = builder_.load(parts_.vector(), offset(queries_, row * size(query_stride_) + at));
          for (int64_t key = 0; key < keys; ++key) {
            const Variable& sum = sums[row * keys + key];
            sum.set(mul_add(query, factors[key], sum.get()));
          }
        }
      });
      for (int64_t row = 0; row < rows_; ++row) {
        Values of_keys;
        for (int64_t key = 0; key < keys; ++key) of_keys.push_back(sums[row * keys + key].get());
        builder_.store(offset(scores_, first + row * keys_per_part), sums_of_lanes(of_keys));
      }
    });
  }

  void multiply_values(const Part& part, const Values& targets) {
    const Part next = following(part);
    const Part after_next = following(next);
    // The keys are fetched by the same columns, which they must have.
    const bool fetches_keys = op_.depth == parts_.width;
    const auto registers = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(sum_registers_ / rows_)));
    int64_t widest = registers * parts_.lanes;
    while (widest > parts_.lanes && parts_.width.is_constant() && mod(parts_.width, widest) != 0) widest /= 2;
    emitter_.for_each_vector(parts_.row_axis + 1, parts_.width, widest, [&](const Value& at) {
      const int64_t lanes = emitter_.lanes();
      const std::vector<Variable> sums = zeroed(rows_, {Base::f32, lanes});
      builder_.loop(part.count, [&](const Value& key) {
        const auto fetch = [&](const Part& later) {
          emitter_.with_vector(parts_.row_axis + 1, at, 1, {}, [&] {
            for (int64_t column = 0; column < lanes; column += line_elements)
              prefetch(op_.key, later, key, at + column);
          });
        };
        // A short part has no time to fetch all the keys of the one after it.
        if (fetches_keys) {
          builder_.when(
              key < next.count, [&] { fetch(next); },
              [&] { builder_.when(key < after_next.count, [&] { fetch(after_next); }); });
        }
        with_key(part, key, [&] {
          const Value value = parts_.emit(op_.value);
          for (int64_t row = 0; row < rows_; ++row) {
            const Value weight = builder_.load({Base::f32}, offset(scores_, key + row * keys_per_part));
            sums[row].set(mul_add(weight, value, sums[row].get()));
          }
        });
      });
      for (int64_t row = 0; row < rows_; ++row) builder_.store(offset(targets[row], at), sums[row].get());
    });
  }

  void add_up_parts(const Value& task) {
    const Value unit = quotient(task, size(unit_rows_));
    const Value row = remainder(task, size(unit_rows_));
    const Value keys = greater(keys_of(parts_.head_indices(unit * parts_.group)), 1);
    const Value part_count = is_ragged() ? quotient(keys + (keys_per_part - 1), keys_per_part) : size(part_count_);
    const Variable shift(builder_, {Base::f32}, AttentionParts::lowest_shift);
    builder_.loop(part_count, [&](const Value& part) {
      shift.set(greater(builder_.load({Base::f32}, shift_of(sums_of(unit, row, part))), shift.get()));
    });
    const Variable total(builder_, {Base::f32}, 0);
    builder_.loop(part_count, [&](const Value& part) {
      const Value sums = sums_of(unit, row, part);
      const Value factor = exp_of_nonpositive(builder_.load({Base::f32}, shift_of(sums)) - shift.get());
      total.set(mul_add(builder_.load({Base::f32}, total_of(sums)), factor, total.get()));
      builder_.loop(0, size(parts_.width), parts_.lanes, [&](const Value& at) {
        const Value before = select(0 < part, builder_.load(parts_.vector(), offset(outputs_, at)), 0);
        builder_.store(offset(outputs_, at), mul_add(builder_.load(parts_.vector(), offset(sums, at)), factor, before));
      });
    });
    with_row(unit, row, [&](const Value& query) { parts_.write_output(query, outputs_, total.get()); });
  }

  AttentionParts& parts_;
  Builder& builder_;
  FormulaEmitter& emitter_;
  const ir::FusedAttention& op_;
  int64_t sum_registers_;
  Dim units_;
  Dim unit_rows_;
  Dim part_count_;
  /// As even as whole registers allow; but the sums of a sequence do not depend on how long the others are.
  Dim part_keys_;
  Dim query_stride_;
  Dim part_stride_;
  int64_t rows_;

  Value common_;
  Value queries_;
  Value scores_;
  Value outputs_;
};

}  // namespace

void generate_streamed_attention(AttentionParts& parts, const CpuTarget& target, const Dim& used) {
  StreamedAttention(parts, target).generate(used);
}

}  // namespace onnxc::backends::cpu
