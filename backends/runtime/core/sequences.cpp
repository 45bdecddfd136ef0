#include "backends/runtime/core/sequences.h"

namespace onnxc::runtime {
namespace {

/// What the id of a slot gains with each use.
constexpr int64_t next_use = int64_t{1} << 32;

onnxc_status refuse_id(onnxc_sequence_id id, onnxc_error* error) {
  return fail(error, ONNXC_INVALID_ARGUMENT, "the session has no sequence %ld; it may have been freed", id);
}

onnxc_status no_memory(onnxc_error* error) { return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a sequence"); }

}  // namespace

Sequences::~Sequences() {
  for (int64_t slot = 0; slot < slot_count_; ++slot) destroy(slots()[slot]);
}

Sequences::Sequence* Sequences::find(onnxc_sequence_id id) const {
  const int64_t slot = id & UINT32_MAX;
  return id > 0 && slot < slot_count_ && slots()[slot]->id == id ? slots()[slot] : nullptr;
}

onnxc_status Sequences::create(onnxc_sequence_id& id, onnxc_error* error) {
  // A slot that has run out of ids is left alone.
  const auto is_free = [](const Sequence* sequence) {
    return sequence->id < 0 && -sequence->id < INT64_MAX - next_use;
  };
  int64_t slot = 0;
  while (slot < slot_count_ && !is_free(slots()[slot])) ++slot;
  if (slot == slot_count_) {
    if (!slots_.reserve((slot + 1) * static_cast<int64_t>(sizeof(void*)))) return no_memory(error);
    slots()[slot] = runtime::create<Sequence>();
    if (slots()[slot] == nullptr) return no_memory(error);
    slots()[slot_count_++]->id = -slot;
  }
  id = slots()[slot]->id = next_use - slots()[slot]->id;
  return ONNXC_OK;
}

onnxc_status Sequences::fork(onnxc_sequence_id source, onnxc_sequence_id& id, onnxc_error* error) {
  const Sequence* original = find(source);
  if (original == nullptr) return refuse_id(source, error);
  onnxc_sequence_id created = 0;
  if (const onnxc_status status = create(created, error)) return status;
  Sequence& copy = *slots()[created & UINT32_MAX];
  if (!copy.reserve(original->page_count)) {
    copy.id = -created;
    return no_memory(error);
  }
  for (; copy.page_count < original->page_count; ++copy.page_count)
    ++pool_.holders(copy.pages()[copy.page_count] = original->pages()[copy.page_count]);
  copy.length = original->length;
  id = created;
  return ONNXC_OK;
}

onnxc_status Sequences::rewind(onnxc_sequence_id id, int64_t length, onnxc_error* error) {
  Sequence* sequence = find(id);
  if (sequence == nullptr) return refuse_id(id, error);
  if (length < 0 || length > sequence->length) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "cannot rewind to %ld positions: the sequence has %ld", length,
                sequence->length);
  }
  sequence->length = length;
  release_spare_pages(*sequence);
  shrink();
  return ONNXC_OK;
}

onnxc_status Sequences::remove(onnxc_sequence_id id, onnxc_error* error) {
  if (const onnxc_status status = rewind(id, 0, error)) return status;
  slots()[id & UINT32_MAX]->id = -id;
  return ONNXC_OK;
}

int64_t Sequences::length(onnxc_sequence_id id) const {
  const Sequence* sequence = find(id);
  return sequence == nullptr ? int64_t{ONNXC_UNKNOWN} : sequence->length;
}

onnxc_status Sequences::set_page_limit(int64_t pages, onnxc_error* error) {
  if (pages < 0) return fail(error, ONNXC_INVALID_ARGUMENT, "the limit of pages cannot be %ld", pages);
  pool_.set_limit(pages);
  return ONNXC_OK;
}

void Sequences::describe(onnxc_page_usage& usage) const {
  usage = {usage.struct_size, pool_.page_size(), pool_.page_bytes(), library_.states[0].capacity,
           pool_.in_use(),    pool_.size(),      pool_.limit()};
}

void Sequences::release_spare_pages(Sequence& sequence) {
  while (sequence.page_count > pages_for(sequence.length)) pool_.release(sequence.pages()[--sequence.page_count]);
}

void Sequences::shrink() {
  pool_.shrink([this](const auto& renumbered) {
    for (int64_t slot = 0; slot < slot_count_; ++slot) {
      const Sequence& sequence = *slots()[slot];
      for (int64_t k = 0; k < sequence.page_count; ++k) sequence.pages()[k] = renumbered(sequence.pages()[k]);
    }
  });
}

onnxc_status Sequences::choose(const onnxc_sequence_id* ids, size_t count, onnxc_error* error) {
  if (ids == nullptr || count == 0) return fail(error, ONNXC_INVALID_ARGUMENT, "a run needs at least one sequence");
  ++choice_;
  for (size_t k = 0; k < count; ++k) {
    Sequence* sequence = find(ids[k]);
    if (sequence == nullptr) return refuse_id(ids[k], error);
    if (sequence->choice == choice_)
      return fail(error, ONNXC_INVALID_ARGUMENT, "the sequence of row %zu is that of an earlier row too", k);
    sequence->choice = choice_;
  }
  chosen_ = ids;
  chosen_count_ = count;
  return ONNXC_OK;
}

Sequences::Page* Sequences::open_page(const Sequence& sequence) const {
  return sequence.length % pool_.page_size() == 0 ? nullptr : sequence.pages() + sequence.length / pool_.page_size();
}

int64_t Sequences::pages_needed() const {
  int64_t needed = 0;
  // The last of the sequences that share an open page needs no copy of it.
  for (size_t k = 0; k < chosen_count_; ++k) {
    needed += pages_for(row(k).length + added_) - row(k).page_count;
    if (const Page* open = open_page(row(k)); open != nullptr && --pool_.holders(*open) > 0) ++needed;
  }
  for (size_t k = 0; k < chosen_count_; ++k) {
    if (const Page* open = open_page(row(k))) ++pool_.holders(*open);
  }
  return needed;
}

onnxc_status Sequences::resize_tables(int64_t rows, int64_t width, onnxc_error* error) {
  const int64_t table[] = {rows, width};
  const int64_t positions[] = {rows, added_};
  if (const onnxc_status status = states_.resize(library_.states.count - 2, table, error)) return status;
  return states_.resize(library_.states.count - 1, positions, error);
}

onnxc_status Sequences::prepare(bool run, const Executor& general, onnxc_error* error) {
  const Table<Slot>& shape = general.program().first_shapes[library_.states.count - 1];
  const int64_t rows = general.value(shape[0]);
  added_ = general.value(shape[1]);
  if (!run) {
    const onnxc_status status = resize_tables(rows, 1, error);
    return status != ONNXC_OK ? status : pool_.make_available(0, error);
  }
  if (chosen_ == nullptr) {
    return fail(error, ONNXC_INVALID_ARGUMENT,
                "the model was compiled with --paged-state; run it with run_sequences, or in Python a PagedSession");
  }
  if (rows != static_cast<int64_t>(chosen_count_)) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "the inputs have a batch of %ld, and the run has %zu sequences", rows,
                chosen_count_);
  }
  int64_t width = 1;
  for (size_t k = 0; k < chosen_count_; ++k) {
    const int64_t total = row(k).length + added_;
    if (const int64_t capacity = library_.states[0].capacity; total > capacity) {
      return fail(
          error, ONNXC_INVALID_ARGUMENT,
          "the sequence of row %zu would have %ld positions, which is more than the capacity of %ld; rewind it, "
          "or compile with a larger --state-capacity",
          k, total, capacity);
    }
    if (!row(k).reserve(pages_for(total))) return no_memory(error);
    width = max(width, pages_for(total));
  }
  if (const onnxc_status status = resize_tables(rows, width, error)) return status;
  if (const onnxc_status status = pool_.make_available(pages_needed(), error)) return status;
  give_pages(width);
  return ONNXC_OK;
}

void Sequences::give_pages(int64_t width) {
  auto* table = reinterpret_cast<int64_t*>(states_.data(library_.states.count - 2));
  auto* positions = reinterpret_cast<int64_t*>(states_.data(library_.states.count - 1));
  for (size_t k = 0; k < chosen_count_; ++k) {
    Sequence& sequence = row(k);
    if (Page* open = open_page(sequence); open != nullptr && pool_.holders(*open) > 1) *open = pool_.unshare(*open);
    while (sequence.page_count < pages_for(sequence.length + added_))
      sequence.pages()[sequence.page_count++] = pool_.take();
    for (int64_t page = 0; page < width; ++page) *table++ = sequence.pages()[min(page, sequence.page_count - 1)];
    for (int64_t position = 0; position < added_; ++position) *positions++ = sequence.length + position;
  }
}

void Sequences::finish(bool succeeded) {
  for (size_t k = 0; k < chosen_count_; ++k) {
    if (succeeded) row(k).length += added_;
    release_spare_pages(row(k));
  }
  chosen_ = nullptr;
  chosen_count_ = 0;
}

}  // namespace onnxc::runtime
