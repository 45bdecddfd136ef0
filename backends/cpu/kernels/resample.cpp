// A separable filter along the last axis, and perhaps the one before it. A task makes as many rows of the result as a
// vector has lanes. Each starts as a line in scratch space: the weighted sum of whole rows of the input.
//
// Along the line, neighbouring results have different taps, and a gather for each would be slow. So there are two
// forms:
//
// - Where the taps of each vector of results lie within one vector of the line, as in an enlargement, they are
//   permutations of that window. The positions come at run time, so the kernel looks whether that is so.
// - Otherwise the lines are transposed. All lanes then have the same taps, and the sums are transposed back.

#include <cstdint>
#include <functional>
#include <span>

#include "backends/cpu/kernels/sampling.h"
#include "backends/cpu/kernels/squares.h"
#include "backends/kernel/formula_emitter.h"
#include "compiler/ir/sampling.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using ir::Expr;

/// Those of a cubic filter. More come only from antialiasing, whose windows are too wide.
constexpr int64_t most_permuted_taps = 4;
/// Independent sums that hide the latency of a long chain of taps.
constexpr int64_t vectors_at_once = 4;

class ResampleGenerator {
 public:
  ResampleGenerator(Frame& frame, const CpuTarget& target)
      : frame_(frame),
        builder_(frame.builder()),
        emitter_(frame, target.lanes),
        node_(frame.node()),
        op_(*node_.as<ir::Resample>()),
        lanes_(target.lanes),
        from_(node_.operand(0).dim(-1)),
        to_(node_.result().dim(-1)),
        rows_(product(std::span(node_.result().shape()).first(node_.result().rank() - 1))),
        taps_(taps_of(last())),
        // There is room for a window at the last element. An odd number of vectors spreads lines over the cache's sets.
        pitch_((2 * ceil_div(from_, 2 * lanes_) + 1) * lanes_),
        lines_{frame.scratch(pitch_ * lanes_), frame.size(pitch_)},
        permutes_(target.has(lanes_ == 8 ? "avx2" : "avx512f") && lanes_ >= 8 && taps_.is_constant() && taps_ != 0 &&
                  taps_.value() <= most_permuted_taps) {}

  void generate() {
    frame_.launch().tasks = ceil_div(rows_, lanes_) * min(to_, 1);
    const Dim line_terms = from_ * (op_.axes.size() == 1 ? Dim(1) : taps_of(0));
    frame_.launch().cycles = ceil_div(rows_ * (line_terms + to_ * (taps_ + 2)) * 2, lanes_);
    const Value windows_fit = permutes_ ? find_windows() : 0;
    frame_.for_each_task([&](const Value& task) {
      const Value first = task * lanes_;
      const Value count = lesser(frame_.size(rows_) - first, lanes_);
      const Rows results{offset(frame_.result(), first * frame_.size(to_)), frame_.size(to_)};
      builder_.loop(count, [&](const Value& k) {
        const Value line = lines_.row(select(windows_fit, 0, k));
        make_line(first + k, line);
        builder_.when(windows_fit, [&] { permute_windows(line, results.row(k)); });
      });
      builder_.when(inverted(windows_fit), [&] { filter_transposed(results, count); });
    });
  }

 private:
  [[nodiscard]] size_t last() const { return op_.axes.size() - 1; }
  [[nodiscard]] const Dim& taps_of(size_t k) const { return node_.operand(positions_operand(op_, k)).dim(0); }

  /// Element `at` along the k-th filtered axis, where `element` gives one of its input.
  [[nodiscard]] Expr filtered(size_t k, const Dim& at, const std::function<Expr(const Expr&)>& element) const {
    const auto entry = [&](size_t operand, const Dim& tap) {
      const ir::Value table = node_.operand(operand);
      return Expr::load(static_cast<int64_t>(operand), table.element(), tap * table.dim(1) + at);
    };
    return ir::sum_over_taps(taps_of(k), [&](const Dim& tap) {
      const Expr weight = entry(weights_operand(op_, k), tap);
      return weight * element(cast(entry(positions_operand(op_, k), tap), ElementType::i64));
    });
  }

  void make_line(const Value& row, const Value& line) {
    const ir::Value data = node_.operand(0);
    const bool alone = op_.axes.size() == 1;
    const Dim height = alone ? Dim(1) : node_.result().dim(-2);
    const std::vector<Dim> index = indices_over(Shape{rows_, height, from_});
    const auto in_row = [&](const Expr& y) {
      const Dim plane = index[0] * (alone ? Dim(1) : data.dim(-2)) * from_;
      return cast(Expr::load(0, data.element(), y * Expr(from_) + Expr(plane + index[2])), ElementType::f32);
    };
    const Expr element = alone ? in_row(Dim(0)) : filtered(0, index[1], in_row);
    emitter_.with_indices(0, {quotient(row, frame_.size(height)), remainder(row, frame_.size(height))}, [&] {
      emitter_.hoist(element);
      emitter_.for_each_vector(2, from_, vectors_at_once * lanes_,
                               [&](const Value& at) { emitter_.store(line, at, element); });
    });
  }

  /// For each vector of results: where its window starts, and for each tap its places there and its weights.
  [[nodiscard]] Value window_entry(const Value& table, const Value& block, int64_t tap) const {
    return offset(table, (block * taps_.value() + tap) * lanes_);
  }

  /// Fills those tables, and tells whether every window fits a vector.
  Value find_windows() {
    const Dim blocks = ceil_div(to_, lanes_);
    starts_ = frame_.scratch(blocks, Base::i32);
    places_ = frame_.scratch(blocks * taps_ * lanes_, Base::i32);
    weights_ = frame_.scratch(blocks * taps_ * lanes_);
    const Type integers{Base::i32, lanes_};
    const Variable all_places(builder_, integers, 0);
    builder_.loop(frame_.size(blocks), [&](const Value& block) {
      const Value mask = lanes_below(frame_.size(to_) - block * lanes_);
      const auto entries = [&](size_t operand, Type type, int64_t tap) {
        const Value table = frame_.operand(static_cast<int64_t>(operand));
        return builder_.load(type, offset(table, frame_.size(to_) * tap + block * lanes_), mask);
      };
      Values positions;
      Value least = INT32_MAX;
      for (int64_t tap = 0; tap < taps_.value(); ++tap) {
        positions.push_back(entries(positions_operand(op_, last()), integers, tap));
        least = lesser(select(mask, positions.back(), INT32_MAX), least);
      }
      const Value start = fold_lanes(least, lesser);
      builder_.store(offset(starts_, block, Base::i32), start);
      for (int64_t tap = 0; tap < taps_.value(); ++tap) {
        const Value places = select(mask, positions[tap] - start, 0);
        all_places.set(all_places.get() | places);
        builder_.store(window_entry(places_, block, tap), places);
        builder_.store(window_entry(weights_, block, tap),
                       entries(weights_operand(op_, last()), {Base::f32, lanes_}, tap));
      }
    });
    return inverted(any(lanes_ <= all_places.get()));
  }

  Value lanes_below(const Value& count) {
    const Value active = convert(builder_.as(lesser(count, lanes_), {Base::i64}), Base::i32);
    return builder_.iota({Base::i32, lanes_}) < active;
  }

  void permute_windows(const Value& line, const Value& result) {
    const Type floats{Base::f32, lanes_};
    const auto store_block = [&](const Value& block, const Value& mask) {
      const Value start = convert(builder_.load({Base::i32}, offset(starts_, block, Base::i32)), Base::i64);
      const Value window = builder_.load(floats, offset(line, start));
      Value sum;
      for (int64_t tap = 0; tap < taps_.value(); ++tap) {
        const Value places = builder_.load({Base::i32, lanes_}, window_entry(places_, block, tap));
        const Value elements = builder_.emit(Op::permute, floats, {window, places});
        const Value weights = builder_.load(floats, window_entry(weights_, block, tap));
        sum = sum ? mul_add(weights, elements, sum) : weights * elements;
      }
      builder_.store(offset(result, block * lanes_), sum, mask);
    };
    const Value whole = frame_.size(floor_div(to_, lanes_));
    const Value rest = frame_.size(mod(to_, lanes_));
    builder_.loop(whole, [&](const Value& block) { store_block(block, {}); });
    builder_.when(0 < rest, [&] { store_block(whole, lanes_below(rest)); });
  }

  void filter_transposed(const Rows& results, const Value& count) {
    const Value columns = frame_.scratch(pitch_ * lanes_);
    const Rows sums{frame_.scratch(lanes_ * lanes_), lanes_};
    // What is left in scratch space may be subnormal, which is slow to multiply.
    builder_.loop(count * lines_.pitch, lines_.pitch * lanes_, lanes_, [&](const Value& at) {
      builder_.store(offset(lines_.start, at), builder_.as(0, {Base::f32, lanes_}));
    });
    builder_.loop(0, frame_.size(from_), lanes_, [&](const Value& x) {
      store_transposed(lanes_, {offset(lines_.start, x), lines_.pitch}, {offset(columns, x * lanes_), lanes_}, lanes_,
                       lanes_);
    });
    const std::vector<Dim> index = indices_over(Shape{to_, lanes_});
    const int64_t operand = emitter_.set_extra_operand(columns);
    const Expr sum = filtered(last(), index[0], [&](const Expr& x) {
      return Expr::load(operand, ElementType::f32, x * Expr(Dim(lanes_)) + Expr(index[1]));
    });
    builder_.loop(0, frame_.size(to_), lanes_, [&](const Value& x) {
      const Value width = lesser(frame_.size(to_) - x, lanes_);
      builder_.loop(width, [&](const Value& k) {
        emitter_.with_indices(
            0, {x + k}, [&] { emitter_.with_vector(1, 0, lanes_, {}, [&] { emitter_.store(sums.row(k), 0, sum); }); });
      });
      store_transposed(lanes_, sums, {offset(results.start, x), results.pitch}, count, width);
    });
  }

  Frame& frame_;
  Builder& builder_;
  FormulaEmitter emitter_;
  const ir::Node& node_;
  const ir::Resample& op_;
  int64_t lanes_;
  /// The lengths of the last axis.
  Dim from_;
  Dim to_;
  Dim rows_;
  Dim taps_;
  Dim pitch_;
  Rows lines_;
  bool permutes_;
  Value starts_;
  Value places_;
  Value weights_;
};

}  // namespace

void generate_resample(Frame& frame, const CpuTarget& target) {
  if (frame.node().result().type().element_count() != 0) ResampleGenerator(frame, target).generate();
}

}  // namespace onnxc::backends::cpu
