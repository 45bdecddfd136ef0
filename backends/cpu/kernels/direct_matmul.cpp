// A product whose right operand was not packed beforehand. With many rows, each task packs the block that it needs into
// its scratch space, where it stays in the cache, and runs the microkernel. direct_streams.cpp has the other ways.

#include <algorithm>

#include "backends/cpu/kernels/direct_form.h"
#include "backends/cpu/kernels/generators.h"
#include "compiler/ir/direct_operands.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;
using Form = DirectForm;

/// A tile's rows of so many steps stay in the first-level cache while the packed block streams past.
constexpr int64_t longest_slice = 384;
/// A sum up to this long is taken whole, which saves the trips of the partial sums, and reads rows in one stream.
constexpr int64_t longest_whole_sum = 640;
/// Packing a block costs about 2% of its products with so many tiles.
constexpr int64_t most_block_tiles = 32;
/// Bounds the partial sums, which share the cache with the packed block.
constexpr int64_t widest_block = 512;
/// Tasks of a thread that follow each other share their packed block. With slices they cannot, so there it has one.
constexpr int64_t tasks_for_thread = 4;
/// With up to so many columns, most of the microkernel's vectors would be padding.
constexpr int64_t most_few_columns = 4;
/// A right operand of one vector's width and up to so many rows takes less time than a call of the microkernel.
constexpr int64_t tiny_depth = 32;

/// A task is a block of tiles by a block of columns.
class PackingTiles : DirectParts {
 public:
  PackingTiles(Frame& frame, const CpuTarget& target, Microkernels& microkernels, const Form& form)
      : DirectParts(frame, target, microkernels),
        form_(form),
        vectors_(ceil_div(form.columns, lanes_)),
        panel_(lanes_ * std::min(microkernel_.widths.front().vectors, vectors_.range().max)),
        tiles_(form.rows, target.tile_rows(microkernel_, panel_)),
        block_rows_(std::min(most_block_tiles, tiles_.count().range().max) * tiles_.heights().front()),
        is_sliced_(is_less(longest_whole_sum, form.depth)),
        slice_(even_part(form.depth, choose(is_sliced_, longest_slice, longest_whole_sum))),
        most_steps_(padded(slice_)) {
    // Each block of columns copies the rows again, if they are copied.
    const int64_t packed_bytes = target.cache_bytes / (reads_rows_in_place() ? 4 : 2);
    const Dim fitting = min(floor_div(packed_bytes / element_size(), most_steps_), widest_block);
    block_columns_ = max(min(floor_div(fitting, panel_), ceil_div(form.columns, panel_)), 1) * panel_;
    const Dim threads = ceil_div(thread_count(), max(form.batches, 1));
    const Dim fewest_row_blocks = max(ceil_div(tiles_.count(), most_block_tiles), 1);
    const Dim for_cache = ceil_div(form.columns, block_columns_);
    const Dim for_threads = min(ceil_div(threads, fewest_row_blocks), ceil_div(form.columns, 2 * panel_));
    column_blocks_ = choose(is_less(threads, for_cache), min(ceil_div(for_cache, threads) * threads, vectors_),
                            max(for_cache, for_threads));
    const Dim wanted = ceil_div(choose(is_sliced_, 1, tasks_for_thread) * thread_count(), max(form.batches, 1));
    row_blocks_ = min(max(fewest_row_blocks, ceil_div(wanted, max(column_blocks_, 1))), tiles_.count());
  }

  void generate(const Dim& used) {
    frame_.launch().tasks = frame_.launch().tasks + used * form_.batches * column_blocks_ * row_blocks_;
    allocate_scratch(used);
    const Variable packed_for(builder_, {Base::i64}, -1);
    frame_.for_each_task([&](const Value& task) {
      const Value block_id = quotient(task, size(row_blocks_));
      locate(remainder(task, size(row_blocks_)), remainder(block_id, size(column_blocks_)));
      emitter_.with_indices(Form::batch, {quotient(block_id, size(column_blocks_))}, [&] {
        builder_.loop(0, size(max(form_.depth, 1)), size(slice_), [&](const Value& first) {
          const IndexRange steps{Form::step, first, lesser(size(form_.depth) - first, size(slice_))};
          builder_.when(not_equal(packed_for.get(), block_id), [&] {
            copy_block(form_.right, steps, most_steps_, columns_, packed_, panel_, packed_place());
          });
          find_rows(steps);
          builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) { multiply_tile(tile, steps); });
        });
      });
      packed_for.set(select(equal(size(is_sliced_), 0), block_id, -1));
    });
  }

 private:
  [[nodiscard]] bool reads_rows_in_place() const {
    return form_.left.kind() == Expr::Kind::load && lies_along(form_.left, Form::step) &&
           (form_.left.depends_on(Form::step) || form_.depth == 1);
  }

  /// The block is packed as [panel][step][column].
  [[nodiscard]] ColumnPlace packed_place() {
    return [this](const Value& column) { return column + quotient(column, panel_) * size(panel_ * (most_steps_ - 1)); };
  }

  void allocate_scratch(const Dim& used) {
    row_table_ = frame_.scratch(block_rows_, Base::pointer);
    step_table_ = frame_.scratch(most_steps_, Base::i64);
    packed_ = scratch(used * block_columns_ * most_steps_);
    sums_ = scratch(used * choose(is_sliced_, block_rows_, tiles_.heights().front()) * block_columns_);
    if (!reads_rows_in_place()) copied_rows_ = scratch(used * padded(block_rows_) * most_steps_);
    builder_.loop(size(slice_), [&](const Value& step) {
      builder_.store(offset(step_table_, step, Base::i64), builder_.as(step * panel_, {Base::i64}));
    });
  }

  void locate(const Value& row_block, const Value& column_block) {
    first_tile_ = part_start(row_block, size(tiles_.count()), size(row_blocks_));
    end_tile_ = part_start(row_block + 1, size(tiles_.count()), size(row_blocks_));
    const Value first_row = tiles_.first_row(frame_, first_tile_);
    rows_ = {Form::row, first_row, tiles_.first_row(frame_, end_tile_) - first_row};
    const Value first = part_start(column_block, size(vectors_), size(column_blocks_)) * lanes_;
    const Value end = part_start(column_block + 1, size(vectors_), size(column_blocks_)) * lanes_;
    columns_ = {Form::column, first, lesser(end, size(form_.columns)) - first};
  }

  void find_rows(const IndexRange& steps) {
    if (copied_rows_) copy_block(form_.left, rows_, block_rows_, steps, copied_rows_, size(most_steps_));
    builder_.loop(rows_.count, [&](const Value& row) {
      const Value entry = offset(row_table_, row, Base::pointer);
      if (copied_rows_) return builder_.store(entry, at(copied_rows_, row * size(most_steps_)));
      emitter_.with_indices(Form::row, {rows_.first + row, 0, steps.first}, [&] {
        builder_.store(entry, at(frame_.operand(form_.left.operand()), emitter_.emit(form_.left.argument(0))));
      });
    });
  }

  void multiply_tile(const Value& tile, const IndexRange& steps) {
    const Value first_row = tiles_.first_row(frame_, tile);
    const Value height = tiles_.height(frame_, tile);
    const Value sums = at(sums_, size(is_sliced_) * (first_row - rows_.first) * size(block_columns_));
    const TileProduct product{.row_table = offset(row_table_, first_row - rows_.first, Base::pointer),
                              .depth = steps.count,
                              .weights = packed_,
                              .sums = sums,
                              .sums_stride = size(block_columns_),
                              .accumulate = steps.first,
                              .step_table = step_table_};
    Value done = 0;
    if (form_.epilogue.kind() == Expr::Kind::accumulator && is_sliced_ != 1 &&
        stride_along(recombine_digits(form_.result_start), Form::row) == form_.columns) {
      emitter_.with_indices(Form::row, {first_row}, [&] {
        done = multiply_into_result(tiles_, height, panel_, size(1 - is_sliced_) * columns_.count, product,
                                    emitter_.emit(form_.result_start) + columns_.first, form_.columns, packed_place());
      });
    }
    const IndexRange rest{Form::column, columns_.first + done, columns_.count - done};
    TileProduct of_rest = product;
    of_rest.weights = at(packed_, done * size(most_steps_));
    multiply(tiles_, height, panel_, rest.count, of_rest, packed_place());
    builder_.when(size(form_.depth) <= steps.first + steps.count, [&] {
      builder_.loop(height, [&](const Value& row) {
        emitter_.with_indices(Form::row, {first_row + row}, [&] {
          finish_row(form_.epilogue, form_.result_start, rest, form_.columns, at(sums, row * size(block_columns_)));
        });
      });
    });
  }

  const Form& form_;
  Dim vectors_;
  int64_t panel_;
  RowTiles tiles_;
  int64_t block_rows_;
  Dim is_sliced_;
  Dim slice_;
  Dim most_steps_;
  Dim block_columns_;
  Dim column_blocks_;
  Dim row_blocks_;

  // Scratch space.
  Value row_table_;
  Value step_table_;
  Value packed_;
  Value sums_;
  Value copied_rows_;
  // Of the current task.
  Value first_tile_;
  Value end_tile_;
  IndexRange rows_;
  IndexRange columns_;
};

/// The index in an operand whose batch axes broadcast, from that in the result.
std::vector<Dim> operand_index(const std::vector<Dim>& result, const Shape& shape, const Dim& row, const Dim& column) {
  std::vector<Dim> index;
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) index.push_back(shape[axis] == 1 ? 0 : result[axis]);
  index.insert(index.end(), {row, column});
  return index;
}

}  // namespace

DirectForm::DirectForm(const ir::Node& node) {
  const Shape& shape = node.result().shape();
  const ir::Compute a = direct_operand(node, 0);
  const ir::Compute b = direct_operand(node, 1);
  const int64_t row_axis = std::ssize(shape) - 2;
  // A left operand that is transposed as it is read must have evenly spaced rows.
  const bool joins_rows = shape[row_axis] == 1 || lies_along(a.element, row_axis + 1);
  const auto counts_as_rows = [&](int64_t axis) {
    return axis == row_axis || (joins_rows && (b.shape.size() == 2 || !b.element.depends_on(axis)));
  };
  Shape batch_shape;
  Shape row_shape;
  for (int64_t axis = 0; axis <= row_axis; ++axis)
    (counts_as_rows(axis) ? row_shape : batch_shape).push_back(shape[axis]);
  batches = product(batch_shape);
  rows = product(row_shape);
  columns = shape.back();
  depth = a.shape.back();

  const std::vector<Dim> batch_index = unflatten_index(Dim::index(batch, batches), batch_shape);
  const std::vector<Dim> row_index = unflatten_index(Dim::index(row, rows), row_shape);
  auto next_batch = batch_index.begin();
  auto next_row = row_index.begin();
  std::vector<Dim> index;
  for (int64_t axis = 0; axis <= row_axis; ++axis) index.push_back(counts_as_rows(axis) ? *next_row++ : *next_batch++);
  const Dim k = Dim::index(step, depth);
  const Dim j = Dim::index(column, columns);
  const auto at = [](const Expr& element, const std::vector<Dim>& place) {
    return transform(at_index(element, place), [](const Expr& part) {
      return part.kind() == Expr::Kind::dim ? std::optional<Expr>(recombine_digits(part.dim())) : std::nullopt;
    });
  };
  left = at(a.element, operand_index(index, a.shape, index.back(), k));
  right = at(b.element, operand_index(index, b.shape, k, j));
  index.emplace_back(0);
  result_start = flatten_index(index, shape);
  index.back() = j;
  epilogue = at(node.as<ir::DirectMatMul>()->epilogue, index);
}

void generate_direct_matmul(Frame& frame, const CpuTarget& target, Microkernels& microkernels) {
  if (frame.node().result().type().element_count() == 0) return;
  const Form form(frame.node());
  const int64_t lanes = target.microkernel_for(form.left.type()).columns_in(target.lanes);
  const Dim matrices = form.batches * form.depth * form.columns;
  const Dim outputs = form.batches * form.rows * form.columns;
  frame.launch().flops = 2 * form.rows * matrices;
  frame.launch().cycles = ceil_div(form.batches * form.rows * ceil_div(form.columns, lanes) * (form.depth + 4), 2) +
                          ceil_div(matrices + outputs, 4);

  const Dim few_rows = is_less(form.rows, most_few_rows + 1);
  const bool is_short = form.depth.range().max < lanes;
  const bool has_dots = !is_short && lies_along(form.left, Form::step) && lies_along(form.right, Form::step);
  const bool is_tiny = form.columns.range().max <= lanes && form.depth.range().max <= tiny_depth;
  const bool has_rows = is_short || lies_along(form.right, Form::column);
  const Dim dots = has_dots ? max(few_rows, is_less(form.columns, most_few_columns + 1)) : 0;
  const Dim scaled = !has_rows ? 0 : is_tiny ? 1 - dots : has_dots ? 0 : few_rows;
  const auto either = [&](const Dim& used, const Builder::Body& then, const Builder::Body& otherwise) {
    frame.builder().when(not_equal(frame.size(used), 0), then, otherwise);
  };
  either(
      dots, [&] { generate_dot_products(frame, target, microkernels, form, dots); },
      [&] {
        either(
            has_rows && is_tiny ? 1 : scaled, [&] { generate_scaled_rows(frame, target, microkernels, form, scaled); },
            [&] { PackingTiles(frame, target, microkernels, form).generate(1 - dots - scaled); });
      });
}

}  // namespace onnxc::backends::cpu
