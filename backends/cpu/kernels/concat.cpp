#include "backends/cpu/kernels/concat.h"

#include "backends/cpu/kernels/generators.h"
#include "backends/kernel/elements.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// So many rows of a column fill a line of the cache, and the lines that they are written to stay in the first level.
constexpr int64_t rows_per_task = 16;
/// For a call of memcpy, and for its bytes.
constexpr int64_t cycles_per_piece = 8;
constexpr int64_t bytes_per_cycle = 8;

/// The launch's scalars. The width of each part follows them.
enum Place : int64_t { part_count, row_count, row_width, group_count, first_width };

}  // namespace

// The result is a matrix, in which each part has some columns. A task is a block of rows by a group of parts.
void generate_concat(Frame& frame) {
  const ir::Node& node = frame.node();
  const ir::Type& type = node.result().type();
  const int64_t axis = node.as<ir::Concat>()->axis;
  const int64_t parts = std::ssize(node.operands());
  const Dim rows = product(std::span(type.shape).first(axis));
  const Dim inner = product(std::span(type.shape).subspan(axis + 1));
  const Dim blocks = ceil_div(rows, rows_per_task);
  const Dim groups = min(ceil_div(wanted_tasks(), max(blocks, 1)), parts);
  KernelLaunch& launch = frame.launch();
  launch.tasks = blocks * groups;
  launch.cycles = rows * (cycles_per_piece * parts) + ceil_div(type.bytes(), bytes_per_cycle);
  launch.scalars = {parts, rows, type.shape[axis] * inner, groups};
  for (const ir::Value part : node.operands()) launch.scalars.push_back(part.dim(axis) * inner);

  Builder& builder = frame.builder();
  const Base element = storage_base(type.element);
  // A kernel's first two parameters are the arrays of its buffers and of its scalars.
  const auto entry = [&](int32_t array, Base base, const Value& k) {
    return builder.load_constant({base}, offset(builder.parameter(array), k, base));
  };
  const auto buffer = [&](const Value& k) { return entry(0, Base::pointer, k); };
  const auto scalar = [&](const Value& k) { return entry(1, Base::i64, k); };
  const Value count = scalar(int64_t{part_count});
  const Value stride = scalar(int64_t{row_width});
  const Value group_total = scalar(int64_t{group_count});
  const auto width_of = [&](const Value& part) { return scalar(part + int64_t{first_width}); };
  frame.for_each_task([&](const Value& task) {
    const Value first_row = quotient(task, group_total) * rows_per_task;
    const Value end_row = lesser(first_row + rows_per_task, scalar(int64_t{row_count}));
    const Value group = remainder(task, group_total);
    const Value first_part = quotient(group * count, group_total);
    const Variable column(builder, {Base::i64}, 0);
    builder.loop(first_part, [&](const Value& part) { column.set(column.get() + width_of(part)); });
    builder.loop(first_part, quotient((group + 1) * count, group_total), 1, [&](const Value& part) {
      const Value width = width_of(part);
      const Value source = buffer(part);
      const Value target = offset(buffer(count), column.get(), element);
      const auto each_row = [&](const std::function<void(Value, Value)>& copy) {
        builder.loop(first_row, end_row, 1, [&](const Value& row) {
          copy(offset(target, row * stride, element), offset(source, row * width, element));
        });
      };
      const auto one = [&](const Value& to, const Value& from) { builder.store(to, builder.load({element}, from)); };
      const auto many = [&](const Value& to, const Value& from) { builder.copy(to, from, width * bytes_of(element)); };
      builder.when(equal(width, 1), [&] { each_row(one); }, [&] { each_row(many); });
      column.set(column.get() + width);
    });
  });
}

}  // namespace onnxc::backends::cpu
