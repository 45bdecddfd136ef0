// Winograd's method in square tiles, as one kernel. A task transforms the inputs of a block of tiles into scratch
// space. For each panel of output channels it then runs the microkernel once for each point of the transform,
// transforms the sums back, and applies the epilogue. So nothing but the input and the result leaves the cache.
//
//     transformed inputs   [point][tile][input channel]
//     sums                 [point][tile][column of the panel]
//
// With a dilation, a tile takes outputs that far apart, and so many tiles interleave.

#include "backends/cpu/kernels/winograd_conv.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/direct_parts.h"
#include "backends/cpu/kernels/view_address.h"
#include "compiler/ir/conv_weights.h"
#include "compiler/ir/left_operand.h"
#include "compiler/ir/winograd.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// As in a plain convolution.
constexpr int64_t longest_slice = 512;
/// Each block reads all the weights. Fewer tiles wait for those, and more leave the cache; measured on Zen 5.
constexpr int64_t most_block_tiles = 32;
constexpr int64_t cache_line = 64;

/// A matrix that is applied along both axes of a square of vectors.
struct Transform {
  int64_t rows;
  int64_t columns;
  std::function<double(int64_t, int64_t)> entry;

  [[nodiscard]] Value row_times(int64_t row, const Values& terms) const {
    // Starting at a factor of 1 saves a multiplication.
    int64_t first = 0;
    for (int64_t k = columns - 1; k >= 0; --k) {
      if (entry(row, k) != 0 && entry(row, first) != 1) first = k;
    }
    Value sum = entry(row, first) == 1 ? terms[first] : terms[first] * entry(row, first);
    for (int64_t k = 0; k < columns; ++k) {
      const double factor = entry(row, k);
      if (k == first || factor == 0) continue;
      sum = factor == 1 ? sum + terms[k] : factor == -1 ? sum - terms[k] : mul_add(terms[k], factor, sum);
    }
    return sum;
  }

  /// `from` and `to` give the address of a vector from its place in the square. `between` holds the half-done square.
  using Address = std::function<Value(const Value& place)>;
  void apply(Builder& builder, Type vector, const Address& from, const Value& between, const Address& to) const {
    const Address half_done = [&](const Value& place) { return offset(between, place * vector.lanes); };
    const auto line = [&](const Address& source, const Value& first_source, const Address& target,
                          const Value& first_target, int64_t step) {
      Values terms;
      for (int64_t k = 0; k < columns; ++k) terms.push_back(builder.load(vector, source(first_source + k * step)));
      for (int64_t k = 0; k < rows; ++k) builder.store(target(first_target + k * step), row_times(k, terms));
    };
    builder.loop(columns, [&](const Value& column) { line(from, column, half_done, column, columns); });
    builder.loop(rows, [&](const Value& row) { line(half_done, row * columns, to, row * rows, 1); });
  }
};

class WinogradGenerator : DirectParts {
 public:
  WinogradGenerator(Frame& frame, const CpuTarget& target, Microkernels& microkernels)
      : DirectParts(frame, target, microkernels),
        routines_(microkernels),
        op_(*frame.node().as<ir::PackedConv>()),
        input_(left_operand(frame.node())),
        shape_(frame.node().result().shape()),
        side_(conv_weights(frame.node()).tile),
        matrices_(side_, op_.kernel[0]),
        points_(matrices_.span() * matrices_.span()),
        inputs_(input_.shape.back().value()),
        run_(longest_run(input_).value().value()),
        panels_(frame.node().operand(1).dim(1).value()),
        panel_(frame.node().operand(1).dim(-1).value()),
        grid_{shape_[0], tiles_along(0), tiles_along(1)},
        blocks_(count_blocks()),
        block_tiles_(max(ceil_div(product(grid_), max(blocks_, 1)), 1)),
        row_tiles_(block_tiles_, target.tile_rows(microkernel_, panel_)) {}

  void generate() {
    // If there are too few blocks, threads share the panels of one, and each transforms its inputs.
    const Dim parts = choose(is_less(blocks_, thread_count()), panels_, 1);
    KernelLaunch& launch = frame_.launch();
    launch.tasks = blocks_ * parts;
    launch.flops = 2 * product(grid_) * points_ * inputs_ * op_.channels;
    launch.cycles = ceil_div(launch.flops, 4 * lanes_) + points_ * inputs_ * op_.channels / 4;
    allocate_scratch();
    const Variable transformed_for(builder_, {Base::i64}, -1);
    frame_.for_each_task([&](const Value& task) {
      const Value block = quotient(task, size(parts));
      const Value part = remainder(task, size(parts));
      first_tile_ = part_start(block, size(product(grid_)), size(blocks_));
      tile_count_ = part_start(block + 1, size(product(grid_)), size(blocks_)) - first_tile_;
      builder_.when(not_equal(transformed_for.get(), block), [&] { transform_block(); });
      transformed_for.set(block);
      builder_.loop(part_start(part, panels_, size(parts)), part_start(part + 1, panels_, size(parts)), 1,
                    [&](const Value& panel) {
                      builder_.loop(points_, [&](const Value& point) { multiply_point(panel, point); });
                      builder_.loop(tile_count_, [&](const Value& tile) { finish_tile(tile, panel); });
                    });
    });
  }

 private:
  [[nodiscard]] Dim tiles_along(size_t axis) const {
    return ceil_div(shape_[1 + axis], side_ * op_.dilations[axis]) * op_.dilations[axis];
  }

  /// A tile's sums do not depend on its block, so the blocks may depend on the threads.
  [[nodiscard]] Dim count_blocks() const {
    const Dim tiles = product(grid_);
    const Dim for_cache = ceil_div(tiles, most_block_tiles);
    const Dim for_threads =
        min(ceil_div(thread_count(), panels_), ceil_div(tiles, target_.tile_rows(microkernel_, panel_)));
    const Dim blocks = max(for_cache, for_threads);
    return min(choose(is_less(blocks, thread_count()), blocks, ceil_div(blocks, thread_count()) * thread_count()),
               tiles);
  }

  /// An odd number of cache lines, so that the points of a tile fall into different sets of the cache.
  [[nodiscard]] Dim point_stride(int64_t channels) const {
    const int64_t line = cache_line / element_size();
    return (2 * ceil_div(block_tiles_ * channels, 2 * line) + 1) * line;
  }

  void allocate_scratch() {
    zeros_ = make_zeros(frame_, run_, lanes_);
    pixel_table_ = frame_.scratch(points_, Base::pointer);
    row_table_ = frame_.scratch(block_tiles_, Base::pointer);
    between_ = scratch(points_ * lanes_);
    outputs_ = scratch(side_ * side_ * panel_);
    transformed_ = scratch(points_ * point_stride(inputs_));
    sums_ = scratch(points_ * point_stride(panel_));
  }

  /// Calls `body` with the image, row and column of each of `side` by `side` pixels, and its place in that square. They
  /// start at a tile's first output, less the padding if `of_input`.
  void for_each_pixel(const Value& tile, int64_t side, bool of_input,
                      const std::function<void(const Values& pixel, const Value& place)>& body) {
    const Values index = frame_.unflatten(first_tile_ + tile, grid_);
    Values first;
    for (size_t axis = 0; axis < 2; ++axis) {
      const int64_t dilation = op_.dilations[axis];
      first.push_back(quotient(index[1 + axis], dilation) * (side_ * dilation) + remainder(index[1 + axis], dilation) -
                      size(of_input ? op_.pads_before[axis] : 0));
    }
    builder_.loop(side, [&](const Value& row) {
      builder_.loop(side, [&](const Value& column) {
        body({index[0], first[0] + row * op_.dilations[0], first[1] + column * op_.dilations[1]}, row * side + column);
      });
    });
  }

  Value is_inside(const Values& pixel, const Shape& shape) {
    return binary(Op::less_unsigned, pixel[1], size(shape[1])) & binary(Op::less_unsigned, pixel[2], size(shape[2]));
  }

  void transform_block() {
    // A block may be one tile short, and then repeats its last.
    builder_.loop(size(block_tiles_), [&](const Value& tile) {
      builder_.store(offset(row_table_, tile, Base::pointer),
                     at(transformed_, lesser(tile, tile_count_ - 1) * inputs_));
    });
    builder_.loop(tile_count_, [&](const Value& tile) {
      builder_.loop(0, inputs_, run_, [&](const Value& channel) {
        for_each_pixel(tile, matrices_.span(), true, [&](Values pixel, const Value& point) {
          const Value entry = offset(pixel_table_, point, Base::pointer);
          const auto point_at_input = [&] {
            builder_.store(entry, address_of(frame_, emitter_, input_.element, zeros_));
          };
          pixel.push_back(channel);
          builder_.when(
              is_inside(pixel, input_.shape), [&] { emitter_.with_indices(0, pixel, point_at_input); },
              [&] { builder_.store(entry, zeros_); });
        });
        transform_run(at(transformed_, tile * inputs_ + channel));
      });
    });
  }

  /// From the pixels in the table. The last vector of a run overlaps the one before.
  void transform_run(const Value& to) {
    const Type vector{Base::f32, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::min(run_, lanes_))))};
    const Transform transform{matrices_.span(), matrices_.span(),
                              [&](int64_t point, int64_t place) { return matrices_.input(point, place); }};
    const auto body = [&](Builder& builder, const Values& p) {
      const Value &table = p[0], &count = p[1], &target = p[2], &stride = p[3], &between = p[4];
      builder.loop(0, count, vector.lanes, [&](const Value& first) {
        const Value channel = lesser(first, count - vector.lanes);
        const auto input = [&](const Value& place) {
          return offset(builder.load({Base::pointer}, offset(table, place, Base::pointer)), channel);
        };
        transform.apply(builder, vector, input, between,
                        [&](const Value& point) { return offset(target, point * stride + channel); });
      });
    };
    routines_.call(builder_, fmt::format("winograd_inputs_{}_by_{}", matrices_.span(), vector.lanes),
                   {pixel_table_, run_, to, size(point_stride(inputs_)), between_}, body);
  }

  void multiply_point(const Value& panel, const Value& point) {
    const int64_t slice = even_part(inputs_, longest_slice).value();
    const Value tiles = size(row_tiles_.count());
    // The tiles take turns to fetch the weights that come next.
    const Value step = Microkernels::unroll * lesser(quotient(panel_ * element_size() - 1, tiles) + 1, cache_line);
    builder_.loop(0, inputs_, slice, [&](const Value& first) {
      const Value weights = at(frame_.operand(1), ((panel * points_ + point) * inputs_ + first) * panel_);
      builder_.loop(tiles, [&](const Value& tile) {
        const Value row = row_tiles_.first_row(frame_, tile);
        routines_.call(
            builder_, microkernel_, row_tiles_, row_tiles_.height(frame_, tile), panel_,
            {.row_table = offset(row_table_, row, Base::pointer),
             .first = point * size(point_stride(inputs_)) + first,
             .depth = lesser(inputs_ - first, slice),
             .weights = weights,
             .sums = at(sums_, point * size(point_stride(panel_)) + row * panel_),
             .sums_stride = panel_,
             .accumulate = first,
             .prefetch = offset(at(weights, slice * panel_), tile * step * (slice / Microkernels::unroll), Base::i8),
             .prefetch_step = step});
      });
    });
  }

  void transform_sums(const Value& from, const Value& columns) {
    const Transform transform{side_, matrices_.span(),
                              [&](int64_t place, int64_t point) { return matrices_.output(place, point); }};
    const auto body = [&](Builder& builder, const Values& p) {
      const Value &sums = p[0], &stride = p[1], &count = p[2], &outputs = p[3], &between = p[4];
      builder.loop(0, count, lanes_, [&](const Value& column) {
        transform.apply(
            builder, vector_, [&](const Value& point) { return offset(sums, point * stride + column); }, between,
            [&](const Value& place) { return offset(outputs, place * panel_ + column); });
      });
    };
    routines_.call(builder_, fmt::format("winograd_outputs_{}_of_{}_by_{}", side_, matrices_.span(), panel_),
                   {from, size(point_stride(panel_)), columns, outputs_, between_}, body);
  }

  void finish_tile(const Value& tile, const Value& panel) {
    const bool are_alike = panels_ == 1 || op_.channels % panel_ == 0;
    const IndexRange columns{
        3, panel * panel_, are_alike ? std::min(op_.channels, panel_) : lesser(op_.channels - panel * panel_, panel_)};
    transform_sums(at(sums_, tile * panel_), columns.count);
    std::vector<Dim> first_channel = indices_over(shape_);
    first_channel.back() = 0;
    for_each_pixel(tile, side_, false, [&](const Values& pixel, const Value& place) {
      builder_.when(is_inside(pixel, shape_), [&] {
        emitter_.with_indices(0, pixel, [&] {
          finish_row(op_.epilogue, flatten_index(first_channel, shape_), columns, op_.channels,
                     at(outputs_, place * panel_));
        });
      });
    });
  }

  Microkernels& routines_;
  const ir::PackedConv& op_;
  ir::Compute input_;
  const Shape& shape_;
  /// Of a tile of outputs.
  int64_t side_;
  ir::WinogradMatrices matrices_;
  int64_t points_;
  int64_t inputs_;
  /// The input channels that lie in one piece.
  int64_t run_;
  int64_t panels_;
  int64_t panel_;
  /// The images, and the tiles down and across one.
  Shape grid_;
  Dim blocks_;
  Dim block_tiles_;
  /// The microkernel's, each row of which is a tile of the block.
  RowTiles row_tiles_;

  // Scratch space.
  Value zeros_;
  Value pixel_table_;
  Value row_table_;
  Value between_;
  Value outputs_;
  Value transformed_;
  Value sums_;
  // Of the current task.
  Value first_tile_;
  Value tile_count_;
};

}  // namespace

void generate_winograd_conv(Frame& frame, const CpuTarget& target, Microkernels& microkernels) {
  WinogradGenerator(frame, target, microkernels).generate();
}

}  // namespace onnxc::backends::cpu
