// A mixed-radix FFT, in the four-step form. A line of `rows * columns` points is read as a matrix, a row to a vector:
//
// 1. All columns are transformed at once, by Stockham's method: each stage moves the rows to the other buffer through
//    butterflies of one radix, in an order that leaves the result sorted. No lane ever meets another.
// 2. Each square of rows is transposed in registers, so that a vector holds neighbours of one column.
// 3. Those are multiplied by twiddle factors, and go through one butterfly across the columns, whose results are
//    neighbouring bins.
//
// If the length is open, the kernel factors it when it runs, and has a stage for each of a few radices.

#include "backends/cpu/kernels/fft.h"

#include <algorithm>
#include <array>

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

constexpr int64_t own_tables = 2;
constexpr std::array<int64_t, 5> run_time_radices{8, 4, 2, 3, 5};
constexpr int64_t fewest_padded_rows = 4;
/// Room for the twiddle factors of a last square that is nearly empty. As an odd number of cache lines, it also keeps
/// planes of a power of two out of each other's cache sets.
constexpr int64_t plane_padding = widest_fft_vector * (widest_fft_vector + 3);
/// Each product in f64 adds an error of 1e-16, which this many leave far below the last place of an f32.
constexpr int64_t products_per_root = 256;

int64_t register_lanes(const CpuTarget& target, ElementType type) { return target.lanes * 32 / bit_width(type); }

std::optional<FftPlan> plan_for(const Dim& length, const CpuTarget& target, ElementType type) {
  if (!length.is_constant()) return std::nullopt;
  return plan_fft(length.value(), register_lanes(target, type), target.registers);
}

/// A size chosen at run time is less than one and a half times what the convolution needs.
Dim plane_pitch(const std::optional<FftPlan>& plan, const Dim& length) {
  const Dim used =
      plan ? plan->size / plan->columns * plan->lanes : 3 * length + fewest_padded_rows * widest_fft_vector;
  return ceil_div(used, widest_fft_vector) * widest_fft_vector + plane_padding;
}

}  // namespace

ComplexFft::ComplexFft(Frame& frame, const CpuTarget& target, ElementType type, const Dim& length, int64_t extra_tables)
    : frame_(frame),
      builder_(frame.builder()),
      type_(type),
      plan_(plan_for(length, target, type)),
      lanes_(plan_ ? plan_->lanes : std::clamp<int64_t>(register_lanes(target, type), 4, widest_fft_vector)),
      columns_(plan_ ? plan_->columns : lanes_),
      pitch_(plane_pitch(plan_, length)),
      tables_(frame.common(2 * pitch_ * (own_tables + extra_tables) * (bit_width(type) / 32))),
      data_(builder_, {Base::pointer}, frame.scratch(2 * pitch_, storage_base(type))),
      spare_(builder_, {Base::pointer}, frame.scratch(2 * pitch_, storage_base(type))) {
  if (plan_) {
    is_padded_ = plan_->size != length.value() ? 1 : 0;
    size_ = plan_->size;
  } else {
    choose_size(frame.size(length));
  }
  rows_ = quotient(size_, columns_);
}

void ComplexFft::choose_size(const Value& length) {
  const Variable rest(builder_, {Base::i64}, greater(quotient(length, lanes_), 1));
  for (const int64_t radix : run_time_radices) {
    builder_.repeat_while([&] { return equal(remainder(rest.get(), radix), 0); },
                          [&] { rest.set(quotient(rest.get(), radix)); });
  }
  const Value has_whole_rows = equal(remainder(length, lanes_), 0);
  is_padded_ = inverted(has_whole_rows & equal(rest.get(), 1));
  const Value needed = 2 * length - 1;
  const Variable power(builder_, {Base::i64}, fewest_padded_rows * lanes_);
  builder_.repeat_while([&] { return power.get() < needed; }, [&] { power.set(power.get() * 2); });
  const Value whole = power.get();
  const Value three_quarters = quotient(whole, 4) * 3;
  size_ = select(is_padded_, select(needed <= three_quarters, three_quarters, whole), length);
}

Planes ComplexFft::planes_at(const Value& pointer) const {
  const Elements re = Elements(pointer, type_).from(widest_fft_vector);
  return {re, re.from(frame_.size(pitch_))};
}

Planes ComplexFft::table(int64_t number) const {
  return planes_at(offset(tables_, frame_.size(2 * pitch_ * (own_tables + number)), storage_base(type_)));
}

Planes ComplexFft::column_twiddles(const Value& column) const {
  const Value start = column * (quotient(rows_ + (lanes_ - 1), lanes_) * lanes_);
  return table(-2).from(start);
}

void ComplexFft::fill_powers(const Planes& planes, const Value& count, const Value& step, const Value& period) const {
  const auto real = [&](const Value& integer) { return convert(builder_.as(integer, {Base::i64}), Base::f64); };
  const Value turn = real(period);
  const Value unit = real(step);
  const Complex advance = unit_root(unit * lanes_, turn);
  const Value lane_numbers = convert(builder_.iota({Base::i32, lanes_}), Base::f64);
  const int64_t run = lanes_ * (type_ == ElementType::f32 ? products_per_root : 1);
  builder_.loop(0, count, run, [&](const Value& first) {
    const Complex start = unit_root((real(first) + lane_numbers) * unit, turn);
    const Variable re(builder_, start.re.type(), start.re);
    const Variable im(builder_, start.im.type(), start.im);
    builder_.loop(first, lesser(first + run, count), lanes_, [&](const Value& at) {
      const Complex power{re.get(), im.get()};
      planes.set(at, converted(power, storage_base(type_)));
      const Complex next = power * advance;
      re.set(next.re);
      im.set(next.im);
    });
  });
}

void ComplexFft::fill_tables() const {
  fill_powers(stage_roots(), rows_, 1, rows_);
  builder_.loop(1, columns_, 1,
                [&](const Value& column) { fill_powers(column_twiddles(column), rows_, column, size_); });
}

void ComplexFft::swap_buffers() const {
  const Value written = spare_.get();
  spare_.set(data_.get());
  data_.set(written);
}

// `stride` is the product of the radices before, and `pitch` the distance between the rows that this stage reads.
void ComplexFft::run_stage(int64_t radix, const Value& stride, const Value& pitch) const {
  const Planes from = data();
  const Planes to = spare();
  const Planes roots = stage_roots();
  const Value leg = quotient(rows_, radix);
  builder_.loop(0, leg, stride, [&](const Value& group) {
    builder_.loop(stride, [&](const Value& within) {
      const Planes source = from.from((group + within) * pitch);
      const Planes target = to.from((group * radix + within) * lanes_);
      std::vector<Complex> values;
      for (int64_t k = 0; k < radix; ++k) values.push_back(source.get(leg * pitch * k, lanes_));
      values = butterfly(values);
      for (int64_t k = 0; k < radix; ++k) {
        const Complex value = k == 0 || group.known() == 0 ? values[k] : values[k] * roots.get(group * k, 1);
        target.set(stride * lanes_ * k, value);
      }
    });
  });
  swap_buffers();
}

void ComplexFft::run_stages_of_any_size() const {
  const Variable done(builder_, {Base::i64}, 1);
  for (const int64_t radix : run_time_radices) {
    builder_.repeat_while([&] { return equal(remainder(quotient(rows_, done.get()), radix), 0); },
                          [&] {
                            const Value stride = done.get();
                            run_stage(radix, stride, lanes_);
                            done.set(stride * radix);
                          });
  }
}

// The vectors of a last square that is not full spill into the bins after theirs, so it goes first.
void ComplexFft::run_across_columns(int64_t pitch) const {
  const Planes from = data();
  const Planes to = spare();
  const Value squares = quotient(rows_ + (lanes_ - 1), lanes_);
  const bool is_full = remainder(rows_, lanes_).known() == 0;
  builder_.loop(squares, [&](const Value& square) {
    const Value first = (squares - 1 - square) * lanes_;
    Values re;
    Values im;
    for (int64_t k = 0; k < lanes_; ++k) {
      const Value wanted = first + k;
      const Complex row = from.get((is_full ? wanted : lesser(wanted, rows_ - 1)) * pitch, lanes_);
      re.push_back(row.re);
      im.push_back(row.im);
    }
    re = transposed(re);
    im = transposed(im);
    std::vector<Complex> values{{re[0], im[0]}};
    for (int64_t k = 1; k < columns_; ++k)
      values.push_back(Complex{re[k], im[k]} * column_twiddles(k).get(first, lanes_));
    values = butterfly(values);
    for (int64_t k = 0; k < columns_; ++k) to.set(first + rows_ * k, values[k]);
  });
  swap_buffers();
}

void ComplexFft::run() const {
  int64_t pitch = columns_;
  if (plan_) {
    int64_t stride = 1;
    for (const int64_t radix : plan_->radices) {
      run_stage(radix, stride, pitch);
      stride *= radix;
      pitch = lanes_;
    }
  } else {
    run_stages_of_any_size();
  }
  run_across_columns(pitch);
}

}  // namespace onnxc::backends::cpu
