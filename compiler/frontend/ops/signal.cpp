#include <numbers>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

Value real(Value x) { return cast(x, ElementType::f64); }

/// Transforms [..., samples, parts] to [..., bins, parts].
Value fourier(Value x, const Fourier& transform) {
  require_float(x);
  require_at_most(x.function(), x.dim(-1), 2, "the last axis must hold a real part, or a real and an imaginary one");
  const Shape batch = axes_of(x.shape(), 0, x.rank() - 2);
  const Value y = x.function().make(transform, {widened(regroup(x, {product(batch), x.dim(-2), x.dim(-1)}))});
  return cast(regroup(y, joined(batch, axes_of(y.shape(), 1))), x.element());
}

Value dft(Op& op) {
  const Value x = op.input(0);
  require_rank_at_least(x, 2);
  const Value list = op.opset() >= 20 ? op.optional_input(2) : int_scalar(op.function(), op.attribute("axis", 1));
  const Axes axes(op.function(), list ? as_scalar(list) : int_scalar(op.function(), -2), x.rank());
  require_equal(op.function(), axes.has(x.rank() - 1), 0, "the axis must not be the last");
  const Shape signal = axes_of(x.shape(), 0, x.rank() - 1);
  const Value grouped = regroup(x, joined(axes.around(signal), {x.dim(-1)}));
  Fourier transform = {grouped.dim(1), op.flag("inverse"), op.flag("onesided")};
  if (transform.inverse && transform.onesided) transform.length = max(2 * (transform.length - 1), 0);
  if (const Value length = op.optional_input(1)) transform.length = size_in(length, "dft_length");
  const Value y = swap_axes(fourier(swap_axes(grouped, 1, 2), transform), 1, 2);
  return regroup(y, replacing(axes.spread({y.dim(1)}, x.shape(), any_size), x.rank() - 1, y.dim(-1)));
}

Value stft(Op& op) {
  const Value x = op.input(0).rank() == 2 ? unsqueeze(op.input(0), 2) : op.input(0, 3);
  const Dim step = size_in(op.input(1), "frame_step", {1, largest_dimension});
  const Value window = op.optional_input(2) ? op.input(2, 1) : Value();
  Dim length = window ? window.dim(0) : x.dim(1);
  if (const Value given = op.optional_input(3)) {
    const Dim size = size_in(given, "frame_length");
    if (window) require_equal(op.function(), size, length, "frame_length must be the length of the window");
    if (!window) length = size;
  }
  require_at_most(op.function(), length, x.dim(1), "a frame must fit in the signal");
  const Dim count = floor_div(x.dim(1) - length, step) + 1;
  Formula formula(op.function(), {x.dim(0) * count, length, x.dim(2)});
  const Index frame = unflatten_index(formula.index(0), Shape{x.dim(0), count});
  const Value frames =
      formula.finish(formula.read(x, {frame[0], frame[1] * step + formula.index(1), formula.index(2)}));
  const Value y =
      fourier(times_optional(frames, along_axis(window, frames, 1)), {length, false, op.flag("onesided", true)});
  return regroup(y, {x.dim(0), count, y.dim(1), y.dim(2)});
}

/// `a - b * cos(t) + c * cos(2 * t)` over one turn.
Builder cosine_window(double a, double b, double c) {
  return [=](Op& op) {
    const Dim size = size_in(op.input(0), "size");
    const Value steps = real(iota(op.function(), size));
    const Value angles = steps * full_turn / size_as(steps, op.flag("periodic", true) ? size : size - 1);
    const Value first = a - unary(ScalarOp::cos, angles) * b;
    return cast(first + unary(ScalarOp::cos, angles * 2) * c, op.element_type("output_datatype", ElementType::f32));
  };
}

Value mel_weight_matrix(Op& op) {
  // The mel scale is proportional to log(1 + hertz / 700).
  constexpr double corner_hertz = 700;
  const Dim bands = size_in(op.input(0), "num_mel_bins");
  const Dim length = size_in(op.input(1), "dft_length");
  const auto mel = [&](size_t k) { return unary(ScalarOp::log, real(as_scalar(op.input(k))) / corner_hertz + 1); };
  const Value steps = real(iota(op.function(), bands + 2));
  const Value low = mel(3);
  const Value hertz =
      (unary(ScalarOp::exp, steps * (mel(4) - low) / size_as(steps, bands + 2) + low) - 1) * corner_hertz;
  const Value edges = unary(ScalarOp::floor, hertz * size_as(steps, length + 1) / real(as_scalar(op.input(2))));
  const Value bin = unsqueeze(real(iota(op.function(), floor_div(length, 2) + 1)), 1);
  const Value peak = slice(edges, 0, 1, bands);
  const Value foot = select(is_below(bin, peak), slice(edges, 0, 0, bands), slice(edges, 0, 2, bands));
  const Value slope = select(is_same(foot, peak), scalar_like(bin, 0), maximum((bin - foot) / (peak - foot), 0));
  return cast(select(is_same(bin, peak), scalar_like(bin, 1), slope),
              op.element_type("output_datatype", ElementType::f32));
}

}  // namespace

void add_signal(Table& table) {
  constexpr double hamming = 25.0 / 46;
  table.add("DFT", since(17), dft).shaped_by({1, 2});
  table.add("STFT", since(17), stft).shaped_by({1, 3});
  table.add("HannWindow", since(17), cosine_window(0.5, 0.5, 0)).shaped_by({0});
  table.add("HammingWindow", since(17), cosine_window(hamming, 1 - hamming, 0)).shaped_by({0});
  table
      .add("HammingWindow", since(29),
           [](Op& op) { return cosine_window(op.attribute("alpha", 0.54F), op.attribute("beta", 0.46F), 0)(op); })
      .shaped_by({0});
  table.add("BlackmanWindow", since(17), cosine_window(0.42, 0.5, 0.08)).shaped_by({0});
  table.add("MelWeightMatrix", since(17), mel_weight_matrix).shaped_by({0, 1});
}

}  // namespace onnxc::frontend::ops
