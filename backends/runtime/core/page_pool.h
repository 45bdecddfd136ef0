#pragma once

#include "backends/runtime/core/states.h"

namespace onnxc::runtime {

/// The pages of a paged model, with a count of the sequences that have each. A page is the same slice of the pool of
/// every cache. The pools grow as pages are needed, and shrink once most of them are free.
class PagePool {
 public:
  using Page = int32_t;

  PagePool(const Library& library, States& states) : library_(library), states_(states) {}

  [[nodiscard]] int64_t page_size() const { return library_.info.states[0]->shape[2]; }
  [[nodiscard]] int64_t page_bytes() const;
  [[nodiscard]] int64_t in_use() const { return size_ - free_count_; }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t limit() const { return limit_; }
  void set_limit(int64_t pages) { limit_ = pages; }

  /// After success, `count` pages can be taken, and the pools have their shapes for a run.
  onnxc_status make_available(int64_t count, onnxc_error* error);
  Page take();
  /// A new page with the contents of a shared one, which is released.
  Page unshare(Page page);
  void release(Page page);
  [[nodiscard]] int32_t& holders(Page page) const { return reinterpret_cast<int32_t*>(holders_.data())[page]; }

  /// If most pages are free, moves the others to the front and gives memory back. `renumber` must then pass each page
  /// that a sequence has through the function that it is given.
  template <class Renumber>
  void shrink(const Renumber& renumber) {
    if (in_use() > size_ / sparse_factor || size_ == 0) return;
    move_to_front();
    renumber([this](Page page) { return page < in_use() ? page : holders(page); });
    cut();
  }

 private:
  /// Well above the factor by which memory grows, so that no steady load makes the pools grow and shrink in turn.
  static constexpr int64_t sparse_factor = 4;

  [[nodiscard]] size_t pool_count() const { return library_.states.count - 2; }
  [[nodiscard]] int64_t bytes_in(size_t pool) const;
  [[nodiscard]] Page* free_pages() const { return reinterpret_cast<Page*>(free_.data()); }
  void copy(Page target, Page source);
  /// Leaves the new number of each page that moves in the place of its holders.
  void move_to_front();
  void cut();

  const Library& library_;
  States& states_;
  int64_t size_ = 0;
  int64_t limit_ = 0;
  Storage holders_;
  /// A stack of pages.
  Storage free_;
  int64_t free_count_ = 0;
};

}  // namespace onnxc::runtime
