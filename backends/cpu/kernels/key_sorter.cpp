// Few items are sorted by ranks: each counts the items that go before it, a vector at a time and without a branch. More
// take a least-significant-digit radix sort, over only the bits in which the keys less their minimum differ.

#include "backends/cpu/kernels/key_sorter.h"

#include "backends/cpu/kernels/vector_loops.h"
#include "backends/kernel/order_keys.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;

/// Ranking n items takes n * n / lanes comparisons. Up to this many vectors, that is less than four radix passes.
constexpr int64_t most_ranked_vectors = 16;
/// The buckets of a wide digit still fit the first-level cache, but only many items pay for clearing and summing them.
constexpr int64_t narrow_digit = 8;
constexpr int64_t wide_digit = 11;
constexpr int64_t fewest_for_wide_digits = 2 << wide_digit;

}  // namespace

KeySorter::KeySorter(Frame& frame, int64_t lanes, ElementType type, const Dim& capacity)
    : builder_(frame.builder()),
      lanes_(lanes),
      is_always_short_(capacity.range().max <= most_ranked_vectors * lanes),
      items_(allocate(frame, key_type(type), capacity)),
      spare_(allocate(frame, key_type(type), capacity)),
      places_(frame.scratch(1 << wide_digit, Base::i32), ElementType::i32) {}

KeyedItems KeySorter::allocate(Frame& frame, ElementType type, const Dim& capacity) const {
  return {{frame.scratch(capacity + lanes_, storage_base(type)), type},
          {frame.scratch(capacity + lanes_, Base::i32), ElementType::i32}};
}

KeyedItems KeySorter::sort(const Value& count) {
  const Variable passes(builder_, {Base::i64}, 1);
  builder_.when(
      is_always_short_ ? Value(1) : count <= most_ranked_vectors * lanes_, [&] { sort_by_ranks(count); },
      [&] { passes.set(sort_by_digits(count)); });
  return after_passes(passes.get());
}

KeyedItems KeySorter::after_passes(const Value& passes) const {
  const Value is_even = equal(passes & 1, 0);
  return {{select(is_even, items_.keys.pointer(), spare_.keys.pointer()), items_.keys.type()},
          {select(is_even, items_.indices.pointer(), spare_.indices.pointer()), ElementType::i32}};
}

void KeySorter::sort_by_ranks(const Value& count) {
  builder_.loop(0, count, lanes_, [&](const Value& first) {
    const Value own = items_.keys.get(first, lanes_);
    const Variable rank(builder_, {Base::i32, lanes_}, 0);
    const auto count_in = [&](const Value& begin, const Value& end, const auto& goes_before) {
      builder_.loop(begin, end, 1, [&](const Value& at) {
        const Value before = goes_before(items_.keys.get(at), at);
        const Value so_far = rank.get();
        rank.set(select(before, so_far + 1, so_far));
      });
    };
    const Value next = lesser(first + lanes_, count);
    count_in(0, first, [&](const Value& key, const Value& /*at*/) { return key <= own; });
    count_in(first, next, [&](const Value& key, const Value& at) {
      const Value lane = narrow_index(builder_, at - first);
      const Value is_earlier = lane < builder_.iota({Base::i32, lanes_});
      const Value wins_tie = is_earlier & equal(key, own);
      return wins_tie | (key < own);
    });
    count_in(next, count, [&](const Value& key, const Value& /*at*/) { return key < own; });
    places_.set(first, rank.get());
  });
  builder_.loop(count, [&](const Value& at) {
    const Value place = convert_unsigned(places_.get(at), Base::i64);
    spare_.keys.set(place, items_.keys.get(at));
    spare_.indices.set(place, items_.indices.get(at));
  });
}

Value KeySorter::sort_by_digits(const Value& count) {
  const Base base = storage_base(items_.keys.type());
  const Variable lows(builder_, {base, lanes_}, items_.keys.get(0));
  const Variable highs(builder_, {base, lanes_}, items_.keys.get(0));
  builder_.loop(0, count, lanes_, [&](const Value& at) {
    const Value keys = items_.keys.get(lesser(at, count - lanes_), lanes_);
    lows.set(lesser(keys, lows.get()));
    highs.set(greater(keys, highs.get()));
  });
  const Value low = fold_lanes(lows.get(), lesser);
  const auto above_low = [&](const Value& key) { return convert_unsigned(key - low, Base::i64); };
  const Value span = above_low(fold_lanes(highs.get(), greater));
  const Value bits =
      64 - builder_.call(Op::call_intrinsic, "llvm.ctlz.i64", {Base::i64}, {span, builder_.as(0, {Base::i1})});
  const Value widest = select(count < fewest_for_wide_digits, narrow_digit, wide_digit);
  const Value passes = quotient(bits + widest - 1, widest);
  const Value width = quotient(greater(bits + passes - 1, 0), greater(passes, 1));
  const Value buckets = 1 << width;
  builder_.loop(passes, [&](const Value& pass) {
    const KeyedItems from = after_passes(pass);
    distribute(from, after_passes(pass + 1), count, buckets, [&](const Value& key) {
      const Value whole = above_low(key);
      const Value shifted = whole >> (pass * width);
      return shifted & (buckets - 1);
    });
  });
  return passes;
}

void KeySorter::distribute(const KeyedItems& from, const KeyedItems& to, const Value& count, const Value& buckets,
                           const std::function<Value(const Value&)>& digit_of) {
  builder_.loop(0, buckets, lanes_, [&](const Value& at) { places_.set(at, builder_.as(0, {Base::i32, lanes_})); });
  const auto next_place = [&](const Value& key) {
    const Value digit = digit_of(key);
    const Value place = places_.get(digit);
    places_.set(digit, place + 1);
    return convert_unsigned(place, Base::i64);
  };
  builder_.loop(count, [&](const Value& at) { next_place(from.keys.get(at)); });
  const Variable total(builder_, {Base::i32}, 0);
  builder_.loop(buckets, [&](const Value& bucket) {
    const Value size = places_.get(bucket);
    places_.set(bucket, total.get());
    total.set(total.get() + size);
  });
  builder_.loop(count, [&](const Value& at) {
    const Value key = from.keys.get(at);
    const Value place = next_place(key);
    to.keys.set(place, key);
    to.indices.set(place, from.indices.get(at));
  });
}

}  // namespace onnxc::backends::cpu
