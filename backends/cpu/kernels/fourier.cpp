// Fourier transforms of any length and form, by way of ComplexFft. One task fills the tables, and in a second round
// each task transforms a line.
//
// - An inverse is the conjugate of the transform of the conjugate.
// - A real signal of even length is read as half as many complex numbers. The spectra of its even and odd samples are
//   then the symmetric and the antisymmetric part of the result, and one more butterfly joins them.
// - A length with a large prime factor takes Bluestein's algorithm. With the chirp c[j] = exp(-pi i j^2 / n), bin k is
//   c[k] times the convolution of x c with the conjugate of c, which two transforms of a padded size give.

#include "backends/cpu/kernels/fft.h"
#include "backends/cpu/kernels/generators.h"
#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/formula_emitter.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

enum Table : uint8_t { chirp, filter, joining_roots, table_count };
constexpr int64_t cycles_per_point = 4;

ir::Fft with_formula(const ir::Node& node) {
  const auto* op = node.as<ir::Fourier>();
  if (op == nullptr) return *node.as<ir::Fft>();
  const ir::Type& type = node.operand(0).type();
  const Expr signal = Expr::load(0, type.element, flatten_index(indices_over(type.shape), type.shape));
  return {op->length, op->inverse, op->onesided, type.shape, signal};
}

/// Every other lane, from `first` on.
Value alternate_lanes(const Value& vector, int first) {
  std::vector<int> picks;
  for (int lane = first; lane < vector.lanes(); lane += 2) picks.push_back(lane);
  return vector.builder()->shuffle(vector, vector, picks);
}

Value interleaved(const Complex& value) {
  const auto lanes = static_cast<int>(value.re.lanes());
  std::vector<int> picks;
  for (int lane = 0; lane < lanes; ++lane) picks.insert(picks.end(), {lane, lanes + lane});
  return value.re.builder()->shuffle(value.re, value.im, picks);
}

class FourierGenerator {
 public:
  FourierGenerator(Frame& frame, const CpuTarget& target)
      : frame_(frame),
        builder_(frame.builder()),
        register_lanes_(target.lanes),
        op_(with_formula(frame.node())),
        type_(frame.node().result().type()),
        is_real_(op_.shape[2] == 1),
        is_halved_(is_real_ && !gives_real() && op_.length.is_constant() && op_.length != 0 && mod(op_.length, 2) == 0),
        points_(is_halved_ ? floor_div(op_.length, 2) : max(op_.length, 1)),
        fft_(frame, target, type_.element, points_, table_count),
        lanes_(fft_.lanes()) {}

  void generate() {
    KernelLaunch& launch = frame_.launch();
    launch.tasks = min(type_.element_count(), 1);
    launch.closing_tasks = op_.shape[0];
    launch.closing_cycles = op_.shape[0] * points_ * cycles_per_point;
    frame_.for_each_task([&](const Value& task) {
      const Value prepares = equal(task, 0);
      const Value line = task - 1;
      builder_.when(prepares, [&] { prepare(); }, [&] { read_line(line); });
      // One loop serves all the transforms, so that their code is there once.
      const Value runs = select(prepares, 0, 1);
      builder_.loop(runs + select(fft_.is_padded(), 1, 0), [&](const Value& run) {
        builder_.when(fft_.is_padded(), [&] { builder_.when(equal(run, 1), [&] { apply_filter(); }); });
        fft_.run();
      });
      builder_.when(
          prepares, [&] { builder_.when(fft_.is_padded(), [&] { keep_filter(); }); }, [&] { write_line(line); });
    });
  }

 private:
  [[nodiscard]] bool gives_real() const { return op_.inverse && op_.onesided; }
  [[nodiscard]] Base base() const { return storage_base(type_.element); }
  [[nodiscard]] Value zeros() const { return builder_.as(0, {base(), lanes_}); }
  [[nodiscard]] Value reciprocal(const Value& count) const {
    return 1 / convert(builder_.as(count, {Base::i64}), base());
  }

  void for_each_vector(const Value& count, const std::function<void(Value)>& body) const {
    builder_.loop(0, count, lanes_, body);
  }

  /// Lanes that no result needs are cleared too: what was left there could be subnormal, which is slow.
  void clear_from(const Planes& planes, const Value& first) const {
    builder_.loop(first, fft_.size() + lanes_, lanes_, [&](const Value& at) { planes.set(at, {zeros(), zeros()}); });
  }

  void prepare() const {
    const Value points = frame_.size(points_);
    fft_.fill_tables();
    if (is_halved_) fft_.fill_powers(fft_.table(joining_roots), points + 1, 1, 2 * points);
    builder_.when(fft_.is_padded(), [&] {
      const Planes chirps = fft_.table(chirp);
      const Planes data = fft_.data();
      const Value period = builder_.as(2 * points, {Base::i64});
      for_each_vector(points, [&](const Value& at) {
        const Value index = at + builder_.iota({Base::i64, lanes_});
        const Value phase = convert(remainder(index * index, period), Base::f64);
        chirps.set(at, converted(unit_root(phase, convert(period, Base::f64)), base()));
      });
      clear_from(data, 0);
      // The filter wraps around. What goes to size() itself is never read.
      builder_.loop(points, [&](const Value& at) {
        const Complex tap = conjugate(chirps.get(at, 1));
        data.set(at, tap);
        data.set(fft_.size() - at, tap);
      });
    });
  }

  void keep_filter() const {
    const Planes data = fft_.data();
    const Value scale = reciprocal(fft_.size());
    const Planes spectrum = fft_.table(filter);
    for_each_vector(fft_.size(), [&](const Value& at) { spectrum.set(at, scaled(data.get(at, lanes_), scale)); });
  }

  void apply_filter() const {
    const Planes data = fft_.data();
    const Planes spectrum = fft_.table(filter);
    for_each_vector(fft_.size(), [&](const Value& at) {
      const Complex own = data.get(at, lanes_);
      data.set(at, conjugate(own * spectrum.get(at, lanes_)));
    });
  }

  void apply_chirp(bool conjugates_first) const {
    const Planes data = fft_.data();
    const Planes chirps = fft_.table(chirp);
    for_each_vector(frame_.size(points_), [&](const Value& at) {
      const Complex given = data.get(at, lanes_);
      const Complex own = conjugates_first ? conjugate(given) : given;
      data.set(at, own * chirps.get(at, lanes_));
    });
  }

  /// Puts the line's numbers in `raw`, both parts of each sample unless the signal is real, and says how many there
  /// are.
  Dim evaluate_signal(const Value& line, const Value& raw) const {
    const int64_t parts = is_real_ ? 1 : 2;
    const Dim count = min(op_.shape[1], gives_real() ? floor_div(op_.length, 2) + 1 : op_.length) * parts;
    if (count == 0 || op_.shape[2] == 0) return 0;
    const Dim number = Dim::index(1, count);
    const std::vector<Dim> index{Dim::index(0, op_.shape[0]), floor_div(number, parts), mod(number, parts)};
    const Expr element =
        select(ir::less(index[2], op_.shape[2]), at_index(op_.signal, index), Expr::constant(type_.element, 0));
    FormulaEmitter emitter(frame_, register_lanes_);
    builder_.when(0 < frame_.size(count), [&] {
      emitter.with_indices(0, {line}, [&] {
        emitter.hoist(element);
        emitter.for_each_vector(1, count, register_lanes_, [&](const Value& at) { emitter.store(raw, at, element); });
      });
    });
    return count;
  }

  void read_line(const Value& line) const {
    const Value points = frame_.size(points_);
    const Elements raw = fft_.spare().re;
    const Planes data = fft_.data();
    const int64_t parts = is_real_ && !is_halved_ ? 1 : 2;
    const Value filled = frame_.size(evaluate_signal(line, raw.pointer()));
    builder_.loop(filled, (points + (lanes_ - 1)) * parts, lanes_, [&](const Value& at) { raw.set(at, zeros()); });
    for_each_vector(points, [&](const Value& at) {
      const Value numbers = raw.get(at * parts, lanes_ * parts);
      Complex sample =
          parts == 1 ? Complex{numbers, zeros()} : Complex{alternate_lanes(numbers, 0), alternate_lanes(numbers, 1)};
      if (op_.inverse && !is_real_) sample = conjugate(sample);
      if (gives_real()) sample = scaled(sample, mirror_weights(at));
      data.set(at, sample);
    });
    builder_.when(fft_.is_padded(), [&] { apply_chirp(false); });
    clear_from(data, points);
  }

  /// Half a spectrum also stands for its mirror image, but for the bins that are their own.
  [[nodiscard]] Value mirror_weights(const Value& first) const {
    const Value bin = first + builder_.iota({Base::i64, lanes_});
    const Value is_first = equal(bin, 0);
    const Value is_single = is_first | equal(bin * 2, frame_.size(op_.length));
    return select(is_single, builder_.as(1, {base()}), 2);
  }

  /// Stores those bins from `first` on that are below `end`.
  void write_bins(const Elements& result, const Value& first, const Value& end, Complex bins) const {
    if (op_.inverse) bins = scaled(conjugate(bins), reciprocal(frame_.size(op_.length)));
    const int64_t parts = gives_real() ? 1 : 2;
    const Value numbers = gives_real() ? bins.re : interleaved(bins);
    const Value address = result.from(first * parts).pointer();
    const Value left = end - first;
    builder_.when(
        lanes_ <= left, [&] { builder_.store(address, numbers); },
        [&] {
          const Value count = narrow_index(builder_, left * parts);
          builder_.store(address, numbers, builder_.iota({Base::i32, numbers.lanes()}) < count);
        });
  }

  void write_line(const Value& line) const {
    const Value bins = frame_.size(type_.shape[1]);
    const Elements result = Elements(frame_.result(), type_.element).from(line * bins * frame_.size(type_.shape[2]));
    const Planes data = fft_.data();
    builder_.when(fft_.is_padded(), [&] { apply_chirp(true); });
    if (!is_halved_)
      return for_each_vector(bins, [&](const Value& at) { write_bins(result, at, bins, data.get(at, lanes_)); });

    const Value half = frame_.size(points_);
    const Value end = op_.onesided ? bins : half;
    const Planes roots = fft_.table(joining_roots);
    data.set(-lanes_, {zeros(), zeros()});
    data.set(half, data.get(0, lanes_));
    for_each_vector(end, [&](const Value& at) {
      const Complex own = scaled(data.get(at, lanes_), 0.5);
      const Complex opposite = data.get(half - at - (lanes_ - 1), lanes_);
      const Complex image = scaled({mirrored(opposite.re), -mirrored(opposite.im)}, 0.5);
      const Complex even = own + image;
      const Complex difference = own - image;
      const Complex root = roots.get(at, lanes_);
      const Complex odd = Complex{difference.im, -difference.re} * root;
      write_bins(result, at, end, even + odd);
      if (!op_.onesided) write_bins(result.from(2 * half), at, end, even - odd);
    });
  }

  Frame& frame_;
  Builder& builder_;
  int64_t register_lanes_;
  ir::Fft op_;
  const ir::Type& type_;
  bool is_real_;
  bool is_halved_;
  /// The length of the complex transform.
  Dim points_;
  ComplexFft fft_;
  int64_t lanes_;
};

}  // namespace

void generate_fourier(Frame& frame, const CpuTarget& target) {
  if (frame.node().result().type().element_count() != 0) FourierGenerator(frame, target).generate();
}

}  // namespace onnxc::backends::cpu
