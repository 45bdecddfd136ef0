// Products in which one operand has so few rows or columns that the other is best read once, where it lies, with
// vectors along whichever axis is contiguous. A task is a block of up to `most_few_rows` rows by some columns. Its sums
// are taken in register tiles, meet in scratch space, and then go through the epilogue. A tile that crosses the edge of
// the block repeats the last row or column, and nothing reads those sums.

#include <algorithm>
#include <bit>
#include <iterator>

#include "backends/cpu/kernels/direct_form.h"
#include "backends/cpu/kernels/generators.h"
#include "backends/kernel/long_sum.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using Form = DirectForm;

/// So many independent sums keep two multipliers busy, and so many streams are within what a prefetcher follows.
constexpr int64_t busy_sums = 8;
/// Of a tile that has several rows and several columns.
constexpr int64_t longest_side = 4;

class StreamedProduct : protected DirectParts {
 protected:
  StreamedProduct(Frame& frame, const CpuTarget& target, Microkernels& microkernels, const Form& form,
                  int64_t longest_vector)
      : DirectParts(frame, target, microkernels, longest_vector), form_(form) {}

  /// `multiply` fills the sums of the current task.
  void run_tasks(const Dim& used, const Dim& block_columns, const Builder::Body& multiply) {
    const Dim row_blocks = ceil_div(form_.rows, most_few_rows);
    const Dim column_blocks = form_.columns.range().max <= block_columns.range().min
                                  ? min(form_.columns, 1)
                                  : ceil_div(form_.columns, block_columns);
    const Shape tasks{form_.batches, row_blocks, column_blocks};
    frame_.launch().tasks = frame_.launch().tasks + used * product(tasks);
    stride_ = padded(block_columns + busy_sums);
    sums_ = scratch(block_size());
    frame_.for_each_task([&](const Value& task) {
      const Values index = frame_.unflatten(task, tasks);
      rows_ = block_at(Form::row, index[1], form_.rows, most_few_rows);
      columns_ = block_at(Form::column, index[2], form_.columns, block_columns);
      emitter_.with_indices(Form::batch, {index[0]}, [&] {
        multiply();
        for_each_step(rows_.count, 1, [&](const Value& row) {
          emitter_.with_indices(Form::row, {rows_.first + row}, [&] {
            finish_row(form_.epilogue, form_.result_start, columns_, form_.columns, sum_at(sums_, row, 0));
          });
        });
      });
    });
  }

  /// With room for a last tile that crosses the edge.
  [[nodiscard]] Dim block_size() const { return (most_few_rows + longest_side) * stride_; }
  Value sum_at(const Value& sums, const Value& row, const Value& column) {
    return at(sums, row * size(stride_) + column);
  }

  /// A loop from 0, which is unrolled if it is known to be as short as the side of a tile.
  void for_each_step(const Value& end, int64_t step, const std::function<void(Value)>& body) {
    const std::optional<int64_t> known = end.known();
    if (!known || *known > longest_side * step) return builder_.loop(0, end, step, body);
    for (int64_t first = 0; first < *known; first += step) body(first);
  }

  /// `value` at `count` places of the range from `first` on, without leaving it.
  Values along(const IndexRange& range, const Value& first, int64_t count, const std::function<Value()>& value) {
    Values values;
    for (int64_t k = 0; k < count; ++k) {
      emitter_.with_indices(range.index, {range.first + lesser(first + k, range.count - 1)},
                            [&] { values.push_back(value()); });
    }
    return values;
  }

  /// The side of a tile along an axis of `extent`.
  static int64_t side_for(const Dim& extent, int64_t most) {
    return extent.is_constant() ? even_part(min(extent, most_few_rows), most).value()
                                : std::min(most, extent.range().max);
  }

  /// Stores `sum`, plus what is there if `earlier` is not 0.
  void add_to(const Value& place, const Value& sum, const Value& earlier) {
    builder_.when(
        equal(earlier, 0), [&] { builder_.store(place, sum); },
        [&] { builder_.store(place, sum + builder_.load(sum.type(), place)); });
  }

  /// The steps from `first` on, up to `most` of them.
  IndexRange steps_from(const Value& first, int64_t most) {
    return {Form::step, first,
            form_.depth.range().max <= most ? size(form_.depth) : lesser(size(form_.depth) - first, most)};
  }

  const Form& form_;
  Dim stride_;
  Value sums_;
  // Of the current task.
  IndexRange rows_;
  IndexRange columns_;

 private:
  IndexRange block_at(int64_t index, const Value& number, const Dim& extent, const Dim& block) {
    if (extent.range().max <= block.range().min) return {index, 0, size(extent)};
    const Value first = number * size(block);
    return {index, first, mod(extent, block) == 0 ? size(block) : lesser(size(extent) - first, size(block))};
  }
};

/// Lane k is the sum of the lanes of `vectors[k]`. They are a power of two, and no more than their lanes.
Value sums_of_lanes(Values vectors) {
  const auto add_neighbours = [](const Value& a, const Value& b) {
    std::vector<int> even;
    std::vector<int> odd;
    for (int lane = 0; lane < a.lanes(); ++lane) {
      even.push_back(2 * lane);
      odd.push_back(2 * lane + 1);
    }
    const Value first = a.builder()->shuffle(a, b, even);
    return first + a.builder()->shuffle(a, b, odd);
  };
  const int64_t count = std::ssize(vectors);
  for (int64_t terms = vectors.front().lanes(); terms > 1; terms /= 2) {
    Values halved;
    for (size_t k = 0; k < vectors.size(); k += 2)
      halved.push_back(add_neighbours(vectors[k], vectors[(k + 1) % vectors.size()]));
    vectors = std::move(halved);
  }
  return extract(vectors.front(), 0, count);
}

class DotProducts : StreamedProduct {
 public:
  DotProducts(Frame& frame, const CpuTarget& target, Microkernels& microkernels, const Form& form)
      : StreamedProduct(frame, target, microkernels, form, largest_dimension) {}

  void generate(const Dim& used) {
    const auto is_one = [&](const Dim& extent) { return equal(size(is_equal(extent, 1)), 1); };
    run_tasks(used, block_columns, [&] {
      builder_.when(
          is_one(form_.rows), [&] { multiply(1, side_for(form_.columns, busy_sums)); },
          [&] {
            builder_.when(
                is_one(form_.columns), [&] { multiply(side_for(form_.rows, busy_sums), 1); },
                [&] {
                  const int64_t height = side_for(form_.rows, longest_side);
                  // Besides the sums, registers hold a vector of each column and one of a row.
                  multiply(height,
                           side_for(form_.columns, std::min((target_.registers - 1) / (height + 1), longest_side)));
                });
          });
    });
  }

 private:
  /// Enough for the epilogue to run in whole vectors.
  static constexpr int64_t block_columns = 48;

  void multiply(int64_t height, int64_t width) {
    const int64_t slice = most_running_terms * lanes_;
    builder_.loop(0, columns_.count, width, [&](const Value& column) {
      builder_.loop(0, rows_.count, height, [&](const Value& row) {
        builder_.loop(0, size(max(form_.depth, 1)), slice, [&](const Value& first) {
          store_tile(tile_sums(row, height, column, width, steps_from(first, slice)), row, column, width, first);
        });
      });
    });
  }

  /// Row by row, with the terms still spread over the lanes.
  Values tile_sums(const Value& row, int64_t height, const Value& column, int64_t width, const IndexRange& steps) {
    std::vector<Variable> sums;
    while (std::ssize(sums) < height * width) sums.emplace_back(builder_, vector_, 0);
    for_each_vector(steps, lanes_, [&](const Value& /*step*/) {
      const Values rights = along(columns_, column, width, [&] { return whole_register(form_.right); });
      auto sum = sums.begin();
      for (const Value& left : along(rows_, row, height, [&] { return whole_register(form_.left); })) {
        for (const Value& right : rights) {
          sum->set(microkernel_.multiply(sum->get(), left, right));
          ++sum;
        }
      }
    });
    Values values;
    std::ranges::transform(sums, std::back_inserter(values), &Variable::get);
    return values;
  }

  void store_tile(const Values& vectors, const Value& row, const Value& column, int64_t width, const Value& earlier) {
    Values sums;
    for (int64_t first = 0; first < std::ssize(vectors); first += lanes_) {
      Values group(vectors.begin() + first, vectors.begin() + std::min(first + lanes_, std::ssize(vectors)));
      const size_t count = group.size();
      group.resize(std::bit_ceil(count), Value(group.back()));
      const Value folded = sums_of_lanes(group);
      for (size_t k = 0; k < count; ++k) sums.push_back(extract(folded, static_cast<int64_t>(k), 1));
    }
    for (int64_t k = 0; k < std::ssize(sums); k += width) {
      const Values of_row(sums.begin() + k, sums.begin() + k + width);
      add_to(sum_at(sums_, row + k / width, column),
             width == 1 ? of_row.front() : builder_.emit(Op::join, {vector_.base, width}, of_row), earlier);
    }
  }
};

/// A large right operand is walked a few of its rows at a time, across the whole block, so that memory is read in long
/// runs. The sums of a slice of such chunks are added up apart, which keeps long sums blocked.
class ScaledRows : StreamedProduct {
 public:
  ScaledRows(Frame& frame, const CpuTarget& target, Microkernels& microkernels, const Form& form)
      : StreamedProduct(frame, target, microkernels, form, form.columns.range().max),
        chunk_(form.columns.range().max <= longest_side * lanes_ ? most_running_terms : busy_sums) {}

  void generate(const Dim& used) {
    const int64_t strip = longest_side * lanes_;
    // As few blocks as fit, but one for each thread.
    const Dim threads = ceil_div(thread_count(), max(form_.batches, 1));
    const Dim blocks = ceil_div(max(ceil_div(form_.columns, widest_block), 1), threads) * threads;
    const Dim block_columns = form_.columns.range().max <= strip
                                  ? strip
                                  : max(ceil_div(ceil_div(form_.columns, blocks), strip) * strip, strip);
    const int64_t slice = most_running_terms * chunk_;
    run_tasks(used, block_columns, [&] {
      if (form_.depth.range().max <= slice) return add_slice(steps_from(0, slice), sums_);
      const Value of_slice = scratch(block_size());
      builder_.loop(0, size(max(form_.depth, 1)), slice, [&](const Value& first) {
        add_slice(steps_from(first, slice), of_slice);
        builder_.loop(rows_.count, [&](const Value& row) {
          builder_.loop(0, columns_.count, lanes_, [&](const Value& column) {
            add_to(sum_at(sums_, row, column), builder_.load(vector_, sum_at(of_slice, row, column)), first);
          });
        });
      });
    });
  }

 private:
  /// The sums of a few rows this long stay in the first-level cache.
  static constexpr int64_t widest_block = 1024;

  void add_slice(const IndexRange& slice, const Value& sums) {
    const int64_t most_rows = form_.columns.range().max <= lanes_ ? busy_sums : longest_side;
    const auto add_chunks = [&](int64_t height) {
      builder_.loop(0, form_.depth.range().max <= chunk_ ? 1 : greater(slice.count, 1), chunk_,
                    [&](const Value& done) { add_chunk(steps_from(slice.first + done, chunk_), height, sums, done); });
    };
    builder_.when(
        equal(size(is_equal(form_.rows, 1)), 1), [&] { add_chunks(1); },
        [&] { add_chunks(side_for(form_.rows, most_rows)); });
  }

  void add_chunk(const IndexRange& steps, int64_t height, const Value& sums, const Value& earlier) {
    const auto vectors = static_cast<uint64_t>(std::min((target_.registers - 1) / (height + 1), longest_side));
    for_each_vector(columns_, static_cast<int64_t>(std::bit_floor(vectors)) * lanes_, [&](const Value& column) {
      const Type type{vector_.base, std::max(emitter_.lanes(), lanes_)};
      builder_.loop(0, rows_.count, height, [&](const Value& row) {
        std::vector<Variable> tile;
        while (std::ssize(tile) < height) tile.emplace_back(builder_, type, 0);
        for_each_step(steps.count, 1, [&](const Value& step) {
          emitter_.with_indices(Form::step, {steps.first + step}, [&] {
            const Value right = builder_.as(emitter_.emit(form_.right), type);
            const Values lefts = along(rows_, row, height, [&] { return emitter_.emit(form_.left); });
            for (int64_t k = 0; k < height; ++k) tile[k].set(microkernel_.multiply(tile[k].get(), lefts[k], right));
          });
        });
        for (int64_t k = 0; k < height; ++k) add_to(sum_at(sums, row + k, column), tile[k].get(), earlier);
      });
    });
  }

  int64_t chunk_;
};

}  // namespace

void generate_dot_products(Frame& frame, const CpuTarget& target, Microkernels& microkernels, const Form& form,
                           const Dim& used) {
  DotProducts(frame, target, microkernels, form).generate(used);
}

void generate_scaled_rows(Frame& frame, const CpuTarget& target, Microkernels& microkernels, const Form& form,
                          const Dim& used) {
  ScaledRows(frame, target, microkernels, form).generate(used);
}

}  // namespace onnxc::backends::cpu
