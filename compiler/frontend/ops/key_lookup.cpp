#include "compiler/frontend/ops/key_lookup.h"

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "compiler/support/hash.h"

// Keys that lie close together index a table directly. Others go by cuckoo hashing: each lies in one of two slots, so
// a lookup has no loop. Either way the values are stored by slot, with the fallback in one more slot at the end.

namespace onnxc::frontend::ops {
namespace {

constexpr int half_bits = 32;
constexpr int64_t empty_slot = -1;
/// A direct table with this many slots for each key is about as large as a hash table, which holds the keys too.
constexpr uint64_t most_direct_slots_for_key = 8;

struct CuckooTable {
  CuckooTable(size_t size, uint64_t seed) : slots(size, empty_slot) {
    for (size_t k = 0; k < factors.size(); ++k) factors.at(k) = hash_combine(seed, k) | 1;
  }

  [[nodiscard]] size_t slot_of(int64_t key, size_t way) const {
    return (static_cast<uint64_t>(key) * factors.at(way) >> half_bits) * slots.size() >> half_bits;
  }

  /// False if the keys that it pushes out find no end.
  bool insert(const Ints& keys, int64_t position) {
    constexpr int most_moves = 200;
    size_t slot = slot_of(keys[position], 0);
    for (int move = 0; move < most_moves; ++move) {
      position = std::exchange(slots[slot], position);
      if (position == empty_slot) return true;
      slot = slot_of(keys[position], slot == slot_of(keys[position], 0) ? 1 : 0);
    }
    return false;
  }

  std::array<uint64_t, 2> factors{};
  /// Positions among the keys.
  Ints slots;
};

CuckooTable table_for(const Ints& keys) {
  // Insertion mostly succeeds below half full. Keys in regular steps can need more tries, and so the table grows.
  size_t size = keys.size() * 9 / 4;
  for (uint64_t seed = 0;; ++seed, size += 1 + size / 16) {
    CuckooTable table(size, seed);
    std::unordered_set<int64_t> seen;
    bool complete = true;
    for (int64_t position = 0; complete && position < std::ssize(keys); ++position)
      complete = !seen.insert(keys[position]).second || table.insert(keys, position);
    if (complete) return table;
  }
}

Expr word(uint64_t bits) { return Expr::constant(Scalar::from_bits(ElementType::u64, bits)); }

/// A formula for the slot of a key, and for each slot the position of its key.
struct Slots {
  Expr slot;
  Ints positions;
};

Slots direct_slots(const Expr& key, const Ints& keys, uint64_t least, uint64_t count) {
  Ints positions(count, empty_slot);
  for (int64_t k = std::ssize(keys); k-- > 0;) positions[static_cast<uint64_t>(keys[k]) - least] = k;
  return {minimum(key - word(least), word(count)), positions};
}

Slots hashed_slots(Formula& formula, ir::Function& function, const Expr& key, const Ints& keys) {
  const CuckooTable table = table_for(keys);
  // An empty slot offers the first key, which is right wherever it matches.
  Ints positions = table.slots;
  std::ranges::replace(positions, empty_slot, 0);
  Ints held;
  for (const int64_t position : positions) held.push_back(keys[position]);
  const Value listed = int_list(function, held);
  const auto upper_half = [](const Expr& x) { return Expr::apply(ScalarOp::shift_right, {x, word(half_bits)}); };
  const auto slot = [&](size_t way) {
    return upper_half(upper_half(key * word(table.factors.at(way))) * word(held.size()));
  };
  const auto matches = [&](size_t way) {
    return equal(cast(formula.read_at(listed, {slot(way)}), ElementType::u64), key);
  };
  return {select(matches(0) || matches(1), select(matches(0), slot(0), slot(1)), word(held.size())), positions};
}

}  // namespace

Value look_up_integers(Value x, const Ints& keys, const Tensor& values, Scalar fallback) {
  ir::Function& function = x.function();
  if (keys.empty()) return filled(function, fallback, x.shape());
  Formula formula(function, x.shape());
  const Expr key = cast(formula.read(x, formula.index()), ElementType::u64);
  const auto least = static_cast<uint64_t>(std::ranges::min(keys));
  const uint64_t spread = static_cast<uint64_t>(std::ranges::max(keys)) - least;
  const auto [slot, positions] = spread < most_direct_slots_for_key * keys.size()
                                     ? direct_slots(key, keys, least, spread + 1)
                                     : hashed_slots(formula, function, key, keys);
  Tensor table = Tensor::zeros(values.type(), {std::ssize(positions) + 1});
  for (int64_t k = 0; k < table.size(); ++k)
    table.set(k, k == std::ssize(positions) || positions[k] == empty_slot ? fallback : values.at(positions[k]));
  return formula.finish(formula.read_at(constant(function, table), {slot}));
}

Value find_integers(Value x, const Ints& keys) {
  const Tensor positions = Tensor::from_ints(ElementType::i32, {std::ssize(keys)}, axis_range(0, std::ssize(keys)));
  return cast(look_up_integers(x, keys, positions, Scalar::from_int(ElementType::i32, -1)), ElementType::i64);
}

}  // namespace onnxc::frontend::ops
