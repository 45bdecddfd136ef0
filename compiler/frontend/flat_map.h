#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace onnxc::frontend {

/// A hash map that only grows, for tables with an entry for each node of a graph. Entries lie in the order of their
/// insertion, so that neighbouring nodes share cache lines; with std::unordered_map, misses make 100,000 nodes take
/// twice as long per node as 10,000. Inserting invalidates iterators and references.
template <class Key, class Mapped, class Hash = std::hash<Key>>
class FlatMap {
 public:
  using Entries = std::vector<std::pair<Key, Mapped>>;

  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

  void reserve(size_t count) {
    entries_.reserve(count);
    make_room(count);
  }

  [[nodiscard]] auto find(const Key& key) const {
    const uint32_t number = slots_[slot_for(key, hash_of(key))].number;
    return number == 0 ? entries_.end() : entries_.begin() + (number - 1);
  }
  [[nodiscard]] bool contains(const Key& key) const { return find(key) != end(); }
  /// Requires that `key` is there.
  [[nodiscard]] const Mapped& at(const Key& key) const { return entries_.at(find(key) - entries_.begin()).second; }

  std::pair<typename Entries::iterator, bool> try_emplace(Key key, Mapped mapped = {}) {
    make_room(size() + 1);
    const uint32_t hash = hash_of(key);
    Slot& slot = slots_[slot_for(key, hash)];
    const bool added = slot.number == 0;
    if (added) {
      entries_.emplace_back(std::move(key), std::move(mapped));
      slot = {hash, static_cast<uint32_t>(size())};
    }
    return {entries_.begin() + (slot.number - 1), added};
  }
  Mapped& operator[](Key key) { return try_emplace(std::move(key)).first->second; }

 private:
  struct Slot {
    uint32_t hash = 0;
    /// The entry's position plus one; zero in a free slot.
    uint32_t number = 0;
  };

  /// The standard hash of a number is that number, so its bits are mixed.
  static uint32_t hash_of(const Key& key) { return uint64_t{Hash()(key)} * 0x9E3779B97F4A7C15U >> 32; }

  [[nodiscard]] size_t slot_for(const Key& key, uint32_t hash) const {
    for (size_t at = hash;; ++at) {
      const Slot& slot = slots_[at &= slots_.size() - 1];
      if (slot.number == 0 || (slot.hash == hash && entries_[slot.number - 1].first == key)) return at;
    }
  }

  /// Keeps a third of the slots free.
  void make_room(size_t count) {
    if (3 * count <= 2 * slots_.size()) return;
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(std::bit_ceil(count + count / 2 + 1)))) {
      if (slot.number == 0) continue;
      size_t at = slot.hash;
      while (slots_[at &= slots_.size() - 1].number != 0) ++at;
      slots_[at] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(8);
  Entries entries_;
};

}  // namespace onnxc::frontend
