#pragma once

#include "backends/runtime/core/page_pool.h"

namespace onnxc::runtime {

/// The sequences of a session whose model is paged. Each is a length and a list of pages.
///
/// A run writes only after the ends of its sequences, and only into pages that they have to themselves. Their lengths
/// change once it has succeeded, so no failure can harm one.
class Sequences {
 public:
  Sequences(const Library& library, States& states) : library_(library), states_(states), pool_(library, states) {}
  Sequences(const Sequences&) = delete;
  Sequences& operator=(const Sequences&) = delete;
  ~Sequences();

  static bool are_in(const Library& library) {
    return library.states.count > 0 && library.states[0].rewind == State::Rewind::by_sequence;
  }

  onnxc_status create(onnxc_sequence_id& id, onnxc_error* error);
  onnxc_status fork(onnxc_sequence_id source, onnxc_sequence_id& id, onnxc_error* error);
  onnxc_status rewind(onnxc_sequence_id id, int64_t length, onnxc_error* error);
  onnxc_status remove(onnxc_sequence_id id, onnxc_error* error);
  [[nodiscard]] int64_t length(onnxc_sequence_id id) const;
  onnxc_status set_page_limit(int64_t pages, onnxc_error* error);
  void describe(onnxc_page_usage& usage) const;

  /// Names the rows of the next run. After success, `ids` must last until finish().
  onnxc_status choose(const onnxc_sequence_id* ids, size_t count, onnxc_error* error);
  /// Gives the states their shapes for the inputs that `general` was given. For a `run`, it also gives the chosen
  /// sequences their pages, and fills in the tables.
  onnxc_status prepare(bool run, const Executor& general, onnxc_error* error);
  void finish(bool succeeded);

 private:
  using Page = PagePool::Page;

  struct Sequence {
    /// Its slot in the low half, and above that how often the slot has been used. Negative while it is free.
    onnxc_sequence_id id;
    int64_t length;
    /// Enough for the length, and during a run for the new positions.
    int64_t page_count;
    Storage page_memory;
    /// The number of the last choice that it was in.
    uint64_t choice;

    [[nodiscard]] Page* pages() const { return reinterpret_cast<Page*>(page_memory.data()); }
    [[nodiscard]] bool reserve(int64_t count) {
      return page_memory.reserve(count * static_cast<int64_t>(sizeof(Page)));
    }
  };

  [[nodiscard]] Sequence** slots() const { return reinterpret_cast<Sequence**>(slots_.data()); }
  /// Null if there is none.
  [[nodiscard]] Sequence* find(onnxc_sequence_id id) const;
  [[nodiscard]] Sequence& row(size_t k) const { return *slots()[chosen_[k] & UINT32_MAX]; }
  [[nodiscard]] int64_t pages_for(int64_t length) const {
    return round_up(length, pool_.page_size()) / pool_.page_size();
  }
  /// The page that the next position would share with earlier ones, or null.
  [[nodiscard]] Page* open_page(const Sequence& sequence) const;
  [[nodiscard]] int64_t pages_needed() const;
  onnxc_status resize_tables(int64_t rows, int64_t width, onnxc_error* error);
  void give_pages(int64_t width);
  void release_spare_pages(Sequence& sequence);
  void shrink();

  const Library& library_;
  States& states_;
  PagePool pool_;
  Storage slots_;
  int64_t slot_count_ = 0;
  // Of the current run.
  const onnxc_sequence_id* chosen_ = nullptr;
  size_t chosen_count_ = 0;
  uint64_t choice_ = 0;
  int64_t added_ = 0;
};

}  // namespace onnxc::runtime
