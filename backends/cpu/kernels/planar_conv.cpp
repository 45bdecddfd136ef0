// A convolution with the channels first. The weights are the microkernel's left operand, as they are stored, and its
// vectors run over output pixels.
//
// A task copies the input of a block of pixels to scratch space, with its padding, a slice of channels at a time. The
// rows of a copy have one pitch, so the block can be taken as one flat run in which each tap is a fixed offset, and
// nothing like im2col is stored. The sums that fall between the rows are never read. A channel's copy has a plane for
// each phase of the strides, and for each tap along the axes before the last two:
//
//     [channel][outer tap][row phase][column phase][block rows + halo][block columns + halo]

#include <algorithm>

#include "backends/cpu/kernels/direct_parts.h"
#include "backends/cpu/kernels/generators.h"
#include "compiler/ir/direct_operands.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// As in a packed convolution: long enough that reloading the sums costs about 1%.
constexpr int64_t longest_slice = 768;
/// Bounds the partial sums.
constexpr int64_t most_part_tiles = 16;
/// The pixels of a block: enough that its halo is a small share, and few enough that its sums stay in the cache.
constexpr int64_t fewest_pixels = 256;
constexpr int64_t most_pixels = 1024;
/// With sums of up to so many terms, copying them to the result would take over a tenth of the time.
constexpr int64_t longest_direct_sum = 64;
/// A block of an image has at least so many rows, which share the halo.
constexpr int64_t fewest_rows = 4;
/// A copy that only one tile reads is kept within the first-level cache.
constexpr int64_t first_level_bytes = 32 << 10;
/// Fewer than elsewhere, since tasks that share pixels each copy them.
constexpr int64_t tasks_for_thread = 4;
/// More vectors than this add nothing to a tile of one row.
constexpr int64_t most_panel_vectors = 8;

/// One of the last two spatial axes. A 1-D convolution has an imagined one before its own.
struct Axis {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad = 0;
  Dim inputs = 1;
  Dim outputs = 1;
  /// The outputs in a block.
  Dim block = 1;

  [[nodiscard]] int64_t reach() const { return (taps - 1) * dilation; }
  [[nodiscard]] int64_t halo() const { return reach() / stride; }
  [[nodiscard]] int64_t phases() const { return std::min(stride, reach() + 1); }
  [[nodiscard]] Dim copied() const { return block + halo(); }
  [[nodiscard]] Dim blocks() const { return ceil_div(outputs, block); }
};

class PlanarGenerator : DirectParts {
 public:
  PlanarGenerator(Frame& frame, const CpuTarget& target, Microkernels& microkernels)
      : DirectParts(frame, target, microkernels),
        op_(*frame.node().as<ir::PlanarConv>()),
        input_(direct_operand(frame.node(), 0)),
        shape_(frame.node().result().shape()),
        weights_(frame.node().operand(1).shape()),
        last_(std::ssize(shape_) - 1),
        outputs_(weights_[0].value() / op_.groups),
        inputs_(weights_[1].value()),
        taps_(product(std::span(weights_).subspan(2)).value()),
        down_(last_ > 2 ? axis_at(last_ - 1) : Axis()),
        across_(axis_at(last_)),
        tiles_(outputs_, target.tile_rows(microkernel_, microkernel_.widths.front().vectors * lanes_)) {
    const int64_t height = tiles_.heights().front();
    panel_ =
        lanes_ * std::min((target.registers - 1 - microkernel_.spare_registers) / (height + 1), most_panel_vectors);
    part_rows_ = std::min(tiles_.count().value(), most_part_tiles) * height;
    // The index of a strided axis counts strides, and one more index is the place within a stride.
    std::vector<Dim> index = indices_over(input_.shape);
    index.back() = Dim::index(last_, ceil_div(across_.inputs, across_.stride)) * across_.stride +
                   Dim::index(last_ + 1, across_.stride);
    input_.element = at_index(input_.element, index);
    choose_blocks();
  }

  void generate() {
    Shape tasks(shape_.begin(), shape_.end() - (last_ > 2 ? 2 : 1));
    tasks[1] = op_.groups;
    tasks.insert(tasks.end(), {down_.blocks(), across_.blocks()});
    const Dim wanted = ceil_div(tasks_for_thread * thread_count(), max(product(tasks), 1));
    const Dim parts = max(ceil_div(tiles_.count(), most_part_tiles), min(wanted, tiles_.count()));
    tasks.push_back(parts);
    KernelLaunch& launch = frame_.launch();
    launch.tasks = product(tasks);
    launch.flops = 2 * product(shape_) * inputs_ * taps_;
    launch.cycles = ceil_div(launch.flops, 4 * lanes_) + ceil_div(product(input_.shape) + product(shape_), 4);
    allocate_scratch();
    frame_.for_each_task([&](const Value& task) {
      const Values index = frame_.unflatten(task, tasks);
      group_ = index[1];
      outer_ = {index.begin() + 2, index.end() - 3};
      rows_ = block_at(down_, last_ - 1, index.end()[-3]);
      columns_ = block_at(across_, last_, index.end()[-2]);
      first_tile_ = part_start(index.back(), size(tiles_.count()), size(parts));
      end_tile_ = part_start(index.back() + 1, size(tiles_.count()), size(parts));
      first_output_ = tiles_.first_row(frame_, first_tile_);
      emitter_.with_indices(0, {index[0]}, [&] { convolve_block(); });
    });
  }

 private:
  [[nodiscard]] Axis axis_at(int64_t axis) const {
    return {weights_[axis].value(),    op_.strides[axis - 2], op_.dilations[axis - 2],
            op_.pads_before[axis - 2], input_.shape[axis],    shape_[axis]};
  }

  /// Whether sums go straight to the result, which pays if they are so short that their stores take most of the time.
  [[nodiscard]] bool stores_directly() const {
    return last_ == 2 && op_.epilogue.kind() == ir::Expr::Kind::accumulator && inputs_ * taps_ <= longest_direct_sum;
  }
  [[nodiscard]] int64_t outer_taps() const { return taps_ / (down_.taps * across_.taps); }
  [[nodiscard]] int64_t planes() const { return outer_taps() * down_.phases() * across_.phases(); }
  [[nodiscard]] Dim pitch() const { return across_.copied(); }
  [[nodiscard]] Dim plane_size() const { return down_.copied() * pitch(); }
  /// The gap takes what whole registers write past the last row.
  [[nodiscard]] Dim channel_stride() const { return padded(planes() * plane_size()) + lanes_; }
  [[nodiscard]] Dim sums_stride() const { return padded(down_.block * pitch()); }

  /// The slices do not depend on the number of threads, and so neither does the order of a sum.
  void choose_blocks() {
    const int64_t pixels = stores_directly() ? most_pixels
                                             : std::clamp(target_.cache_bytes / 4 / (part_rows_ * element_size()),
                                                          fewest_pixels, most_pixels);
    const int64_t widest = last_ > 2 && !provably_at_most(down_.outputs, 1) ? pixels / fewest_rows : pixels;
    across_.block = min(padded(even_part(across_.outputs, widest)), max(across_.outputs, 1));
    down_.block = even_part(down_.outputs, max(floor_div(pixels, across_.block), 1));

    const int64_t usual_width = std::min(across_.block.range().max, widest);
    const int64_t usual_height = std::min(down_.outputs.range().max, pixels / usual_width);
    const int64_t channel_bytes =
        planes() * (usual_height + down_.halo()) * (usual_width + across_.halo()) * element_size();
    const int64_t budget = tiles_.count() == 1 ? first_level_bytes : target_.cache_bytes / 4;
    const int64_t most = std::max<int64_t>(std::min(budget / channel_bytes, longest_slice / taps_), 1);
    slice_ = even_part(inputs_, most).value();
    if (lies_across(input_.element, 1, last_)) slice_ = padded(slice_).value();
  }

  void allocate_scratch() {
    row_table_ = frame_.scratch(part_rows_, Base::pointer);
    step_table_ = frame_.scratch(slice_ * taps_, Base::i64);
    copy_ = scratch(slice_ * channel_stride());
    sums_ = scratch(part_rows_ * sums_stride());
    const auto entry = [&](const Value& step) { return offset(step_table_, step, Base::i64); };
    builder_.loop(taps_, [&](const Value& tap) {
      const Value rest = quotient(tap, across_.taps);
      const Value x = remainder(tap, across_.taps) * across_.dilation;
      const Value y = remainder(rest, down_.taps) * down_.dilation;
      const Value plane =
          (quotient(rest, down_.taps) * down_.phases() + remainder(y, down_.stride)) * across_.phases() +
          remainder(x, across_.stride);
      const Value start =
          plane * size(plane_size()) + quotient(y, down_.stride) * size(pitch()) + quotient(x, across_.stride);
      builder_.loop(slice_, [&](const Value& channel) {
        builder_.store(entry(channel * taps_ + tap),
                       builder_.as(start + channel * size(channel_stride()), {Base::i64}));
      });
    });
    // The last vector of a block reads into the gap, where a stray denormal number would slow the multipliers.
    clear(at(copy_, size(channel_stride() - 2 * lanes_)), 2 * lanes_, slice_);
  }

  IndexRange block_at(const Axis& axis, int64_t index, const Value& number) {
    if (axis.block == axis.outputs) return {index, 0, size(axis.outputs)};
    const Value first = number * size(axis.block);
    const bool divides = mod(axis.outputs, axis.block) == 0;
    return {index, first, divides ? size(axis.block) : lesser(size(axis.outputs) - first, size(axis.block))};
  }

  /// Zeros `count` elements of each channel's copy, rounded up to whole registers.
  void clear(const Value& start, const Value& count, const Value& channels) {
    builder_.loop(0, count, lanes_, [&](const Value& first) {
      builder_.loop(channels, [&](const Value& channel) {
        builder_.store(at(start, channel * size(channel_stride()) + first), builder_.as(0, vector_));
      });
    });
  }

  void convolve_block() {
    builder_.loop(first_output_, tiles_.first_row(frame_, end_tile_), 1, [&](const Value& output) {
      builder_.store(offset(row_table_, output - first_output_, Base::pointer),
                     at(frame_.operand(1), (group_ * outputs_ + output) * (inputs_ * taps_)));
    });
    builder_.loop(0, inputs_, slice_, [&](const Value& first) {
      const Value count = inputs_ % slice_ == 0 ? slice_ : lesser(inputs_ - first, slice_);
      builder_.loop(planes(), [&](const Value& plane) { copy_plane({1, group_ * inputs_ + first, count}, plane); });
      builder_.loop(first_tile_, end_tile_, 1, [&](const Value& tile) {
        const Value done = stores_directly() && slice_ >= inputs_ ? store_tile(tile) : 0;
        multiply_tile(tile, first * taps_, count * taps_, done);
        builder_.when(equal(first + count, inputs_), [&] { finish_tile(tile, done); });
      });
    });
  }

  /// The rows are written in order, so each covers what the one before wrote past its end.
  void copy_plane(const IndexRange& channels, const Value& plane) {
    Shape plane_shape(weights_.begin() + 2, weights_.begin() + 2 + std::ssize(outer_));
    plane_shape.insert(plane_shape.end(), {down_.phases(), across_.phases()});
    const Values tap = frame_.unflatten(plane, plane_shape);
    const auto is_outside = [&](const Value& position, const Dim& extent) {
      return select(binary(Op::less_unsigned, position, size(extent)), 0, 1);
    };
    Values source;
    Value outside = 0;
    for (size_t k = 0; k < outer_.size(); ++k) {
      source.push_back(outer_[k] * op_.strides[k] + tap[k] * op_.dilations[k] - size(op_.pads_before[k]));
      outside = outside + is_outside(source.back(), input_.shape[2 + k]);
    }
    const int64_t stride = across_.stride;
    const Value start = columns_.first * stride + tap.back() - size(across_.pad);
    const auto strides_to = [&](const Value& x) {
      return lesser(quotient(greater(x - start, 0) + (stride - 1), stride), size(pitch()));
    };
    const Value low = strides_to(0);
    const Value high = strides_to(size(across_.inputs));
    const Value first_x = greater(start + low * stride, 0);
    builder_.loop(size(down_.copied()), [&](const Value& row) {
      const Value to = at(copy_, plane * size(plane_size()) + row * size(pitch()));
      const Value y = (rows_.first + row) * down_.stride + tap.end()[-2] - size(down_.pad);
      Values place = source;
      if (last_ > 2) place.push_back(y);
      builder_.when(
          equal(outside + is_outside(y, down_.inputs), 0),
          [&] {
            clear(to, low, channels.count);
            with_position(place, remainder(first_x, stride), [&] {
              copy_block(input_.element, channels, slice_, {last_, quotient(first_x, stride), high - low}, at(to, low),
                         size(channel_stride()));
            });
            clear(at(to, high), size(pitch()) - high, channels.count);
          },
          [&] { clear(to, size(pitch()), channels.count); });
    });
  }

  /// Binds the spatial indices before the last, and the place within a stride.
  void with_position(const Values& place, const Value& within_stride, const Builder::Body& body) {
    emitter_.with_indices(2, place, [&] { emitter_.with_indices(last_ + 1, {within_stride}, body); });
  }

  /// Without slices a tile is finished at once, so all tiles use one place, which stays in the first-level cache.
  Value sums_of(const Value& tile) {
    return slice_ >= inputs_ ? sums_
                             : at(sums_, (tiles_.first_row(frame_, tile) - first_output_) * size(sums_stride()));
  }

  Value rows_of(const Value& tile) {
    return offset(row_table_, tiles_.first_row(frame_, tile) - first_output_, Base::pointer);
  }

  /// Where the row at the current indices starts in the result.
  [[nodiscard]] Dim row_start() const {
    std::vector<Dim> first_column = indices_over(shape_);
    first_column.back() = 0;
    return flatten_index(first_column, shape_);
  }

  /// Returns how many columns are done, which the next two leave out.
  Value store_tile(const Value& tile) {
    Value start;
    emitter_.with_indices(1, {group_ * outputs_ + tiles_.first_row(frame_, tile)},
                          [&] { start = emitter_.emit(row_start()) + columns_.first; });
    return multiply_into_result(
        tiles_, tiles_.height(frame_, tile), panel_, columns_.count,
        {.row_table = rows_of(tile), .depth = inputs_ * taps_, .weights = copy_, .step_table = step_table_}, start,
        shape_.back());
  }

  void multiply_tile(const Value& tile, const Value& first_step, const Value& steps, const Value& skipped) {
    const Value columns = (rows_.count - 1) * size(pitch()) + columns_.count - skipped;
    // Even one channel may have too many taps for a running sum.
    builder_.loop(0, slice_ * taps_ <= longest_slice ? 1 : steps, longest_slice, [&](const Value& done) {
      multiply(tiles_, tiles_.height(frame_, tile), panel_, columns,
               {.row_table = rows_of(tile),
                .first = first_step + done,
                .depth = lesser(steps - done, longest_slice),
                .weights = at(copy_, skipped),
                .sums = sums_of(tile),
                .sums_stride = size(sums_stride()),
                .accumulate = first_step + done,
                .step_table = offset(step_table_, done, Base::i64)});
    });
  }

  void finish_tile(const Value& tile, const Value& skipped) {
    const IndexRange columns{columns_.index, columns_.first + skipped, columns_.count - skipped};
    builder_.loop(tiles_.height(frame_, tile), [&](const Value& k) {
      const Value output = tiles_.first_row(frame_, tile) + k;
      builder_.loop(rows_.count, [&](const Value& row) {
        Values index{group_ * outputs_ + output};
        index.insert(index.end(), outer_.begin(), outer_.end());
        if (last_ > 2) index.push_back(rows_.first + row);
        emitter_.with_indices(1, index, [&] {
          finish_row(op_.epilogue, row_start(), columns, shape_.back(),
                     at(sums_of(tile), k * size(sums_stride()) + row * size(pitch())));
        });
      });
    });
  }

  const ir::PlanarConv& op_;
  ir::Compute input_;
  const Shape& shape_;
  const Shape& weights_;
  int64_t last_;
  /// The channels of a group.
  int64_t outputs_;
  int64_t inputs_;
  int64_t taps_;
  Axis down_;
  Axis across_;
  /// Of output channels. A task takes a part of them.
  RowTiles tiles_;
  int64_t panel_ = 0;
  int64_t part_rows_ = 0;
  /// The input channels that are copied at a time.
  int64_t slice_ = 1;

  // Scratch space.
  Value row_table_;
  Value step_table_;
  Value copy_;
  Value sums_;
  // Of the current task.
  Value group_;
  Values outer_;
  IndexRange rows_;
  IndexRange columns_;
  Value first_tile_;
  Value end_tile_;
  Value first_output_;
};

}  // namespace

void generate_planar_conv(Frame& frame, const CpuTarget& target, Microkernels& microkernels) {
  if (frame.node().result().type().element_count() != 0) PlanarGenerator(frame, target, microkernels).generate();
}

}  // namespace onnxc::backends::cpu
