// Samples images whose channels are last. A task takes as many points as a vector has lanes. For each it lists the
// terms once, as a place and a weight, and then combines them for all channels in whole vectors. The points' channels
// are transposed on their way out.
//
// Where each point has its own few taps, as in GridSample, the terms of all the task's points are listed at once, in
// vectors, and a term that is left out reads zeros. Otherwise each point gets a list of just the terms that count.
//
// Such vectors of terms also serve images whose channels are first, which take a gather for each term and channel.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "backends/cpu/kernels/sampling.h"
#include "backends/cpu/kernels/squares.h"
#include "backends/kernel/elements.h"
#include "backends/kernel/formula_emitter.h"
#include "backends/kernel/long_sum.h"
#include "compiler/ir/sampling.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// Independent sums that hide the latency of a chain of terms.
constexpr int64_t vectors_at_once = 4;
/// The taps of one linear sample along an axis are listed without a loop.
constexpr int64_t most_unrolled_taps = 2;
/// Listing a term takes about this many cycles.
constexpr int64_t cycles_per_term = 4;
/// Enough to repay listing the terms, and few enough that their planes' pages stay in the TLB.
constexpr int64_t planes_in_task = 16;
constexpr int64_t cycles_per_gathered_element = 2;

/// Of a vector of points.
struct FixedTerm {
  /// Within an image, or within a plane if the channels are first.
  Value place;
  Value weight;
  /// False where it is left out.
  Value counts;
};

/// Few channels get a narrow vector, which is less work to transpose.
int64_t lanes_for(const Dim& channels, int64_t widest) {
  constexpr int64_t narrowest = 4;
  const int64_t wanted = std::min(std::max(channels.range().max, narrowest), widest);
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted)));
}

class PointSampler {
 public:
  PointSampler(Frame& frame, const CpuTarget& target)
      : frame_(frame),
        builder_(frame.builder()),
        channel_lanes_(lanes_for(frame.node().result().dim(1), target.lanes)),
        emitter_(frame, channel_lanes_),
        node_(frame.node()),
        op_(*node_.as<ir::SamplePoints>()),
        lanes_(target.lanes),
        images_(node_.operand(0).shape()),
        points_(std::span(node_.result().shape()).subspan(2)),
        fixed_terms_(ir::has_fixed_terms(node_)),
        term_count_(builder_, {Base::i64}) {
    for (size_t k = 0; k < spatial_axes(); ++k) most_terms_ = most_terms_ * table(k).dim(-1);
    const Dim listed = fixed_terms_ ? most_terms_ * lanes_ : most_terms_;
    places_ = frame.scratch(listed, Base::i64);
    weights_ = frame.scratch(listed);
  }

  void generate() {
    if (!op_.channels_last) return gather_from_planes();
    const Dim& groups = node_.result().dim(0);
    const Dim blocks = ceil_div(product(points_), lanes_);
    const Dim vectors = ceil_div(channels(), channel_lanes_);
    frame_.launch().tasks = groups * blocks;
    frame_.launch().cycles = groups * product(points_) * (most_terms_ + 2) * (vectors + cycles_per_term);
    // An odd number of vectors spreads the rows over the cache's sets.
    const Dim pitch = (2 * floor_div(vectors, 2) + 1) * channel_lanes_;
    const Rows sums{frame_.scratch(pitch * lanes_), frame_.size(pitch)};
    const Value zeros = fixed_terms_ ? zeros_in_scratch(vectors * channel_lanes_) : Value();
    frame_.for_each_task([&](const Value& task) {
      const Value group = quotient(task, frame_.size(blocks));
      const Value first = remainder(task, frame_.size(blocks)) * lanes_;
      const Value count = lesser(frame_.size(product(points_)) - first, lanes_);
      const Value image = builder_.load({Base::i64}, offset(frame_.operand(1), group, Base::i64));
      if (fixed_terms_) {
        whole_or_part(count, [&](const Value& part) { list_fixed_terms(image, fixed_terms(group, first, part)); });
      }
      builder_.loop(count, [&](const Value& k) {
        if (fixed_terms_) return add_fixed_terms(k, zeros, sums.row(k));
        term_count_.set(0);
        Values entries;
        for (size_t axis = 0; axis < spatial_axes(); ++axis) entries.push_back(entry_of(axis, group, first + k));
        list_terms(entries, 0, image, {});
        combine_terms(sums.row(k));
      });
      store_points(sums, group, first, count);
    });
  }

 private:
  [[nodiscard]] size_t spatial_axes() const { return images_.size() - 2; }
  [[nodiscard]] const Dim& channels() const { return node_.result().dim(1); }
  [[nodiscard]] ir::Value table(size_t k) const { return node_.operand(positions_operand(op_, k)); }

  Value zeros_in_scratch(const Dim& count) {
    const Value zeros = frame_.scratch(count);
    builder_.loop(0, frame_.size(count), channel_lanes_, [&](const Value& at) {
      builder_.store(offset(zeros, at), builder_.as(0, {Base::f32, channel_lanes_}));
    });
    return zeros;
  }

  void store_points(const Rows& sums, const Value& group, const Value& first, const Value& count) {
    const Value points = frame_.size(product(points_));
    const Value width = frame_.size(channels());
    builder_.loop(0, width, channel_lanes_, [&](const Value& channel) {
      const Value result = offset(frame_.result(), (group * width + channel) * points + first);
      const Value rows = mod(channels(), channel_lanes_) == 0      ? channel_lanes_
                         : channels().range().max < channel_lanes_ ? width
                                                                   : width - channel;
      builder_.loop(0, count, channel_lanes_, [&](const Value& k) {
        store_transposed(channel_lanes_, {offset(sums.row(k), channel), sums.pitch}, {offset(result, k), points}, rows,
                         count - k);
      });
    });
  }

  /// Gives `body` the count only if it is less than a vector, since masks are slow on some CPUs.
  void whole_or_part(const Value& count, const std::function<void(const Value& part)>& body) {
    const Value part = convert(builder_.as(count, {Base::i64}), Base::i32);
    builder_.when(count < lanes_, [&] { body(part); }, [&] { body({}); });
  }

  Value stride_of(size_t axis) { return frame_.size(product(std::span(images_).subspan(axis + 1))); }

  /// A vector for each tap, from a table's entries for a vector of points, or for `part` of one.
  Values load_taps(size_t operand, Base base, const Value& entry, const Value& part) {
    const int64_t taps = node_.operand(operand).dim(-1).value();
    const Value start = offset(frame_.operand(static_cast<int64_t>(operand)), entry, base);
    Values result(taps);
    for (int64_t first = 0; first < taps * lanes_; first += lanes_) {
      const Value mask = part ? builder_.iota({Base::i32, lanes_}) < part * taps - first : Value();
      const Value run = builder_.load({base, lanes_}, offset(start, first, base), mask);
      for (int64_t tap = 0; tap < taps; ++tap) {
        std::vector<int> picks;
        for (int64_t lane = 0; lane < lanes_; ++lane) {
          const int64_t place = lane * taps + tap - first;
          picks.push_back(static_cast<int>(place >= 0 && place < lanes_ ? lanes_ + place : lane));
        }
        result[tap] = builder_.shuffle(result[tap] ? result[tap] : run, run, picks);
      }
    }
    return result;
  }

  std::vector<FixedTerm> fixed_terms(const Value& group, const Value& first, const Value& part) {
    std::vector<FixedTerm> terms{{0}};
    for (size_t k = 0; k < spatial_axes(); ++k) {
      const Value entry = entry_of(k, group, first);
      const Values positions = load_taps(positions_operand(op_, k), Base::i32, entry, part);
      const Values weights = load_taps(weights_operand(op_, k), Base::f32, entry, part);
      std::vector<FixedTerm> inner;
      for (size_t tap = 0; tap < positions.size(); ++tap) {
        const Value& position = positions[tap];
        const FixedTerm own{convert(position, Base::i64) * stride_of(k + (op_.channels_last ? 1 : 2)), weights[tap],
                            0 <= position};
        for (const FixedTerm& outer : terms) {
          inner.push_back({outer.place + own.place, k == 0 ? own.weight : outer.weight * own.weight,
                           k == 0 ? own.counts : outer.counts & own.counts});
        }
      }
      terms = std::move(inner);
    }
    for (FixedTerm& term : terms) term.weight = select(term.counts, term.weight, 0);
    return terms;
  }

  /// A place is negative where its term is left out.
  void list_fixed_terms(const Value& image, const std::vector<FixedTerm>& terms) {
    for (int64_t k = 0; k < std::ssize(terms); ++k) {
      const Value place = image * stride_of(0) + terms[k].place;
      builder_.store(offset(places_, k * lanes_, Base::i64), select(terms[k].counts, place, -1));
      builder_.store(offset(weights_, k * lanes_), terms[k].weight);
    }
  }

  void gather_from_planes() {
    const Shape tasks{node_.result().dim(0), ceil_div(channels(), planes_in_task), ceil_div(product(points_), lanes_)};
    frame_.launch().tasks = product(tasks);
    frame_.launch().cycles = node_.result().type().element_count() * most_terms_ * cycles_per_gathered_element;
    const Value points = frame_.size(product(points_));
    const Value width = frame_.size(channels());
    // A term that is left out reads the first element of its plane, which an empty image lacks.
    const Value images = select(0 < stride_of(1), frame_.operand(0), weights_);
    frame_.for_each_task([&](const Value& task) {
      const Values index = frame_.unflatten(task, tasks);
      const Value image = builder_.load({Base::i64}, offset(frame_.operand(1), index[0], Base::i64));
      const Value channel = index[1] * planes_in_task;
      const Value first = index[2] * lanes_;
      const Rows planes{offset(images, (image * width + channel) * stride_of(1)), stride_of(1)};
      const Rows results{offset(frame_.result(), (index[0] * width + channel) * points + first), points};
      whole_or_part(lesser(points - first, lanes_), [&](const Value& part) {
        const std::vector<FixedTerm> terms = fixed_terms(index[0], first, part);
        const Value count = lesser(width - channel, planes_in_task);
        const Value mask = part ? builder_.iota({Base::i32, lanes_}) < part : Value();
        // Gathers are quicker with short positions.
        builder_.when(
            planes.pitch <= INT32_MAX, [&] { gather_terms(terms, Base::i32, planes, results, count, mask); },
            [&] { gather_terms(terms, Base::i64, planes, results, count, mask); });
      });
    });
  }

  void gather_terms(std::vector<FixedTerm> terms, Base place_type, const Rows& planes, const Rows& results,
                    const Value& count, const Value& mask) {
    for (FixedTerm& term : terms) term.place = select(term.counts, convert(term.place, place_type), 0);
    builder_.loop(count, [&](const Value& k) {
      Value sum = 0;
      for (const FixedTerm& term : terms)
        sum = mul_add(term.weight, select(term.counts, builder_.gather(Base::f32, planes.row(k), term.place), 0), sum);
      builder_.store(results.row(k), sum, mask);
    });
  }

  void add_fixed_terms(const Value& point, const Value& zeros, const Value& result) {
    Values sources;
    Values weights;
    for (int64_t k = 0; k < most_terms_.value(); ++k) {
      const Value place = builder_.load({Base::i64}, offset(places_, point + k * lanes_, Base::i64));
      sources.push_back(select(place < 0, zeros, offset(frame_.operand(0), place)));
      weights.push_back(builder_.load({Base::f32}, offset(weights_, point + k * lanes_)));
    }
    emitter_.for_each_vector(0, channels(), channel_lanes_, [&](const Value& channel) {
      Value sum = 0;
      for (size_t k = 0; k < sources.size(); ++k) {
        const Value source = offset(sources[k], channel);
        sum = mul_add(weights[k], builder_.load({Base::f32, emitter_.lanes()}, source, emitter_.mask()), sum);
      }
      builder_.store(offset(result, channel), sum);
    });
  }

  /// Where the first tap of a point is in the tables of axis `k`.
  Value entry_of(size_t k, const Value& group, const Value& point) {
    const std::span<const Dim> own = ir::points_in_table(table(k).shape());
    const Value taps = frame_.size(table(k).dim(-1));
    if (product(own) == product(points_)) return (group * frame_.size(product(own)) + point) * taps;
    const Values index = frame_.unflatten(point, points_);
    Value entry = group;
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (own[axis] != 1) entry = entry * frame_.size(own[axis]) + index[axis];
    }
    return entry * taps;
  }

  /// `pixel` and `weight` are those over the axes before `k`.
  void list_terms(const Values& entries, size_t k, const Value& pixel, const Value& weight) {
    const auto take_tap = [&](const Value& tap) {
      const Value entry = entries[k] + tap;
      const auto read = [&](size_t operand, Base base) {
        return builder_.load_constant({base}, offset(frame_.operand(static_cast<int64_t>(operand)), entry, base));
      };
      const Value position = convert(read(positions_operand(op_, k), Base::i32), Base::i64);
      const Value own_weight = read(weights_operand(op_, k), Base::f32);
      const Value inner_pixel = pixel * frame_.size(images_[k + 1]) + position;
      const Value inner_weight = weight ? weight * own_weight : own_weight;
      if (k + 1 < spatial_axes())
        return builder_.when(0 <= position, [&] { list_terms(entries, k + 1, inner_pixel, inner_weight); });
      // The next term overwrites one that is left out.
      const Value count = term_count_.get();
      builder_.store(offset(places_, count, Base::i64), inner_pixel * frame_.size(channels()));
      builder_.store(offset(weights_, count), inner_weight);
      term_count_.set(count + convert_unsigned(0 <= position, Base::i64));
    };
    const Dim& taps = table(k).dim(-1);
    if (!taps.is_constant() || taps.value() > most_unrolled_taps || k + 3 < spatial_axes())
      return builder_.loop(frame_.size(taps), take_tap);
    for (int64_t tap = 0; tap < taps.value(); ++tap) take_tap(tap);
  }

  void combine_terms(const Value& result) {
    const bool sums = op_.combine == ir::ReduceKind::sum;
    emitter_.for_each_vector(0, channels(), vectors_at_once * channel_lanes_, [&](const Value& channel) {
      const Type type{Base::f32, emitter_.lanes()};
      const Value source = offset(frame_.operand(0), channel);
      const auto combine = [&](const Value& first, const Value& count) {
        const Variable total(builder_, type, element_constant(builder_, identity_of(op_.combine, ElementType::f32)));
        builder_.loop(first, first + count, 1, [&](const Value& term) {
          const Value place = builder_.load({Base::i64}, offset(places_, term, Base::i64));
          const Value weight = builder_.load({Base::f32}, offset(weights_, term));
          const Value elements = builder_.load(type, offset(source, place), emitter_.mask());
          const Value before = total.get();
          total.set(
              sums ? mul_add(weight, elements, before)
                   : apply(combiner_of(op_.combine), ElementType::f32, {before, weight * elements}, ElementType::f32));
        });
        return total.get();
      };
      const Value terms = term_count_.get();
      const bool is_long_sum = sums && most_terms_.range().max > most_running_terms;
      builder_.store(offset(result, channel), is_long_sum
                                                  ? sum_in_blocks(builder_, type, terms, most_running_terms, combine)
                                                  : combine(0, terms));
    });
  }

  Frame& frame_;
  Builder& builder_;
  int64_t channel_lanes_;
  FormulaEmitter emitter_;
  const ir::Node& node_;
  const ir::SamplePoints& op_;
  int64_t lanes_;
  const Shape& images_;
  std::span<const Dim> points_;
  Dim most_terms_ = 1;
  bool fixed_terms_;
  /// The terms of the current point.
  Variable term_count_;
  Value places_;
  Value weights_;
};

}  // namespace

void generate_sample_points(Frame& frame, const CpuTarget& target) {
  if (frame.node().result().type().element_count() != 0) PointSampler(frame, target).generate();
}

}  // namespace onnxc::backends::cpu
