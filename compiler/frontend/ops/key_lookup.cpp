#include "compiler/frontend/ops/key_lookup.h"

#include <array>
#include <bit>
#include <unordered_set>
#include <utility>

#include "compiler/support/hash.h"

// Cuckoo hashing: each key lies in one of two slots, so a lookup has no loop.

namespace onnxc::frontend::ops {
namespace {

constexpr int key_bits = 64;
constexpr int64_t empty_slot = -1;

struct CuckooTable {
  CuckooTable(int bits, uint64_t seed) : shift(key_bits - bits), slots(size_t{1} << bits, empty_slot) {
    for (size_t k = 0; k < factors.size(); ++k) factors.at(k) = hash_combine(seed, k) | 1;
  }

  [[nodiscard]] size_t slot_of(int64_t key, size_t way) const {
    return static_cast<uint64_t>(key) * factors.at(way) >> shift;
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
  int shift;
  /// Positions among the keys.
  Ints slots;
};

CuckooTable table_for(const Ints& keys) {
  // Insertion mostly succeeds below half full. Keys in regular steps can need more tries, and so the table grows.
  constexpr uint64_t slots_for_key = 3;
  constexpr uint64_t tries_of_size = 8;
  for (uint64_t seed = 0;; ++seed) {
    CuckooTable table(static_cast<int>(std::bit_width(keys.size() * slots_for_key) + seed / tries_of_size), seed);
    std::unordered_set<int64_t> seen;
    bool complete = true;
    for (int64_t position = 0; complete && position < std::ssize(keys); ++position)
      complete = !seen.insert(keys[position]).second || table.insert(keys, position);
    if (complete) return table;
  }
}

}  // namespace

Value find_integers(Value x, const Ints& keys) {
  ir::Function& function = x.function();
  if (keys.empty()) return zeros(function, ElementType::i64, x.shape()) - 1;
  const CuckooTable table = table_for(keys);
  const Value slots = constant(function, Tensor::from_ints(ElementType::i32, {std::ssize(table.slots)}, table.slots));
  const Value listed = int_list(function, keys);
  Formula formula(function, x.shape());
  const Expr key = formula.read(x, formula.index());
  const auto number = [](uint64_t bits) { return Expr::constant(Scalar::from_bits(ElementType::u64, bits)); };
  Expr found = Dim(-1);
  for (const uint64_t factor : table.factors) {
    const Expr slot =
        Expr::apply(ScalarOp::shift_right, {cast(key, ElementType::u64) * number(factor), number(table.shift)});
    // An empty slot offers the first key, which is right wherever it matches.
    const Expr position = maximum(cast(formula.read_at(slots, {slot}), ElementType::i64), Dim(0));
    found = select(equal(formula.read_flat(listed, position), key), position, found);
  }
  return formula.finish(found);
}

}  // namespace onnxc::frontend::ops
