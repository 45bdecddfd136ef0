#include <numbers>

#include "compiler/frontend/ops/families.h"
#include "compiler/frontend/ops/sizes.h"

namespace onnxc::frontend::ops {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;
/// Between these lengths a transform is a matrix product. Shorter ones are cheap enough to sum in f64, and the matrix
/// of a longer one would take too much memory.
constexpr Range matrix_lengths = {64, 4096};

Value real(Value x) { return cast(x, ElementType::f64); }

struct Transform {
  Dim length;
  bool inverse = false;
  bool onesided = false;
};

/// [samples, parts in, bins, parts out]: what each real or imaginary part of the input adds to each of the output.
Value fourier_factors(ir::Function& function, const Transform& transform, const Shape& shape) {
  const Dim& n = transform.length;
  const Value steps = real(iota(function, n));
  const Value angles = unsqueeze(steps * full_turn / size_as(steps, n), 0);
  const Value sines = unary(ScalarOp::sin, transform.inverse ? angles : -angles);
  // Row r is the cosine turned by r - 1 quarters, which is the part out less the part in.
  const Value circle = concat({-sines, unary(ScalarOp::cos, angles), sines}, 0);
  Formula formula(function, shape);
  const Dim& sample = formula.index(0);
  Expr factor =
      formula.read(circle, {formula.index(3) - formula.index(1) + 1, mod(sample * formula.index(2), max(n, 1))});
  if (!transform.inverse) return formula.finish(factor);
  // Half a spectrum also stands for its mirror image.
  if (transform.onesided) factor = select(equal(sample, Dim(0)) || equal(2 * sample, n), factor, factor * 2);
  return formula.finish(factor / cast(Expr(n), ElementType::f64));
}

/// Transforms [..., samples, parts] to [..., bins, parts].
Value fourier(Value x, const Transform& transform) {
  require_float(x);
  ir::Function& function = x.function();
  require_at_most(function, x.dim(-1), 2, "the last axis must hold a real part, or a real and an imaginary one");
  const Dim& n = transform.length;
  const Dim half = floor_div(n, 2) + 1;
  const bool to_real = transform.onesided && transform.inverse;
  const Shape in = {min(x.dim(-2), to_real ? half : n), x.dim(-1)};
  const Shape out = {transform.onesided && !transform.inverse ? half : n, to_real ? 1 : 2};
  const Shape batch = axes_of(x.shape(), 0, x.rank() - 2);
  const Value rows = regroup(slice(x, -2, 0, in[0]), {product(batch), product(in)});
  const Value factors = regroup(fourier_factors(function, transform, joined(in, out)), {product(in), product(out)});
  const bool as_matrix = provably_at_most(matrix_lengths.min, n) && provably_at_most(n, matrix_lengths.max);
  const Value y = as_matrix ? matmul(widened(rows), cast(factors, widened(rows).element()))
                            : reduce(ReduceKind::sum, unsqueeze(real(rows), 2) * factors, {1});
  return cast(regroup(y, joined(batch, out)), x.element());
}

Value dft(Op& op) {
  const Value x = op.input(0);
  require_rank_at_least(x, 2);
  const Value list = op.opset() >= 20 ? op.optional_input(2) : int_scalar(op.function(), op.attribute("axis", 1));
  const Axes axes(op.function(), list ? as_scalar(list) : int_scalar(op.function(), -2), x.rank());
  require_equal(op.function(), axes.has(x.rank() - 1), 0, "the axis must not be the last");
  const Shape signal = axes_of(x.shape(), 0, x.rank() - 1);
  const Value grouped = regroup(x, joined(axes.around(signal), {x.dim(-1)}));
  Transform transform = {grouped.dim(1), op.flag("inverse"), op.flag("onesided")};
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
  Formula formula(op.function(), {x.dim(0), floor_div(x.dim(1) - length, step) + 1, length, x.dim(2)});
  const Value frames =
      formula.finish(formula.read(x, {formula.index(0), formula.index(1) * step + formula.index(2), formula.index(3)}));
  return fourier(times_optional(frames, along_axis(window, frames, 2)), {length, false, op.flag("onesided", true)});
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
