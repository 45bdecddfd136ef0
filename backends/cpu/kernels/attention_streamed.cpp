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
        part_keys_(in_lines(ceil_div(op_.keys, part_count_))),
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
      builder_.when(task < size(tasks), [&] { take_part(task); }, [&] { add_up_parts(task - size(tasks)); });
    });
  }

 private:
  struct Part {
    Value unit;
    Value number;
    Values head;
    Value first_key;
  };

  static Dim in_lines(const Dim& count) { return ceil_div(count, line_elements) * line_elements; }
  Value size(const Dim& dim) { return parts_.size(dim); }

  Part part_of(const Value& task) {
    const Value unit = quotient(task, size(part_count_));
    const Value number = remainder(task, size(part_count_));
    return {unit, number, parts_.head_indices(unit * parts_.group), number * size(part_keys_)};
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

  /// Fetches the line in which `element` is at a column. Fetching the values while going through the keys keeps two
  /// streams from memory busy, and is a quarter faster.
  void prefetch(const Expr& element, const Part& part, const Value& key, const Value& column) {
    with_key(part, key, [&] {
      emitter_.with_indices(parts_.row_axis + 1, {column}, [&] {
        for_each_part(element, [&](const Expr& load) {
          if (load.kind() != Expr::Kind::load || load.argument(0).kind() != Expr::Kind::dim ||
              bit_width(load.type()) < 8 || (load.index_mask() & index_bit(parts_.row_axis)) == 0) {
            return;
          }
          const Value position = emitter_.emit(load.argument(0));
          builder_.prefetch(offset(parts_.frame.operand(load.operand()), position, storage_base(load.type())));
        });
      });
    });
  }

  void take_part(const Value& task) {
    const Part part = part_of(task);
    const Value count = lesser(size(op_.keys) - part.first_key, size(part_keys_));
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
      multiply_values(part, count, targets);
    });
  }

  std::vector<Variable> zeroed(int64_t count, Type type) {
    std::vector<Variable> variables;
    while (std::ssize(variables) < count) variables.emplace_back(builder_, type, 0);
    return variables;
  }

  void multiply_keys(const Part& part, const Value& count) {
    const int64_t keys = rows_ <= 2 ? 4 : 2;
    builder_.loop(0, count, keys, [&](const Value& first) {
      builder_.loop(0, size(parts_.width), line_elements, [&](const Value& column) {
        for (int64_t key = 0; key < keys; ++key) prefetch(op_.value, part, first + key, column);
      });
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
      for (int64_t k = 0; k < std::ssize(sums); ++k) {
        builder_.store(offset(scores_, first + (k / keys * keys_per_part + k % keys)),
                       fold_lanes(sums[k].get(), std::plus()));
      }
    });
  }

  void multiply_values(const Part& part, const Value& count, const Values& targets) {
    const auto registers = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(sum_registers_ / rows_)));
    int64_t widest = registers * parts_.lanes;
    while (widest > parts_.lanes && parts_.width.is_constant() && mod(parts_.width, widest) != 0) widest /= 2;
    emitter_.for_each_vector(parts_.row_axis + 1, parts_.width, widest, [&](const Value& at) {
      const std::vector<Variable> sums = zeroed(rows_, {Base::f32, emitter_.lanes()});
      builder_.loop(count, [&](const Value& key) {
        with_key(part, key, [&] {
          const Value value = emitter_.emit(op_.value);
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
    const Variable shift(builder_, {Base::f32}, AttentionParts::lowest_shift);
    builder_.loop(size(part_count_), [&](const Value& part) {
      shift.set(greater(builder_.load({Base::f32}, shift_of(sums_of(unit, row, part))), shift.get()));
    });
    const Variable total(builder_, {Base::f32}, 0);
    builder_.loop(size(part_count_), [&](const Value& part) {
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
  /// As even as whole registers allow.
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
