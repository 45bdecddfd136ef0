#include "backends/package/data_object.h"

#include <algorithm>
#include <cstring>

#include "backends/package/elf_object.h"

namespace onnxc::backends {

size_t DataObject::add(std::string_view bytes, size_t alignment, const NarrowLayout& item) {
  const size_t start = append_aligned(data_, bytes, alignment);
  if (!bytes.empty()) arrays_.push_back({start, bytes.size(), &item});
  return start;
}

size_t DataObject::add_text(const std::string& text) {
  const auto [entry, is_new] = texts_.try_emplace(text);
  if (is_new) entry->second = add_bytes({text.c_str(), text.size() + 1}, 1);
  return entry->second;
}

void DataObject::set_table(size_t place, size_t start, size_t count) {
  set_pointer(place, start);
  set_integer(place + sizeof(void*), count);
}

void DataObject::set_texts(size_t place, const std::vector<std::string>& texts) {
  std::vector<size_t> targets;
  for (const std::string& text : texts) targets.push_back(add_text(text));
  const auto [list, is_new] = text_lists_.try_emplace(targets);
  if (is_new) list->second = add_pointers(texts.size());
  for (size_t k = 0; is_new && k < texts.size(); ++k) set_pointer(list->second + k * sizeof(char*), targets[k]);
  set_table(place, list->second, texts.size());
}

void DataObject::set_integer(size_t place, uint64_t value) { std::memcpy(&data_[place], &value, sizeof value); }

void DataObject::narrow() {
  std::string narrowed;
  std::vector<size_t> starts;
  // A module is downloaded, and the programs of its flavors are much alike, so equal arrays are stored once.
  std::map<std::pair<const NarrowLayout*, std::string_view>, size_t> without_pointers;
  for (const auto& [start, bytes, item] : arrays_) {
    const auto pointer = std::ranges::lower_bound(pointers_, start, {}, &DataPointer::place);
    size_t to = append_aligned(narrowed, {}, item->alignment());
    const bool has_pointers = pointer != pointers_.end() && pointer->place < start + bytes;
    const std::pair contents(item, std::string_view(data_).substr(start, bytes));
    if (starts.emplace_back(has_pointers ? to : without_pointers.try_emplace(contents, to).first->second) != to)
      continue;
    narrowed.resize(to + bytes / item->host_bytes() * item->bytes());
    for (size_t from = start; from < start + bytes; from += item->host_bytes(), to += item->bytes()) {
      // The low bytes come first.
      for (const NarrowLayout::Field& field : item->fields())
        std::memcpy(&narrowed[to + field.offset], &data_[from + field.host_offset], field.bytes);
    }
  }
  const auto moved = [&](size_t place) {
    const size_t k = std::ranges::upper_bound(arrays_, place, {}, &Array::start) - arrays_.begin() - 1;
    const auto& [start, bytes, item] = arrays_[k];
    // An empty table points beyond the array before it.
    const size_t within = std::min(place - start, bytes);
    return starts[k] + within / item->host_bytes() * item->bytes() + item->offset_of(within % item->host_bytes());
  };
  for (DataPointer& pointer : pointers_) {
    pointer.place = moved(pointer.place);
    pointer.target = moved(pointer.target);
  }
  data_ = std::move(narrowed);
}

std::string DataObject::finish(const Machine& machine, const std::string& symbol) && {
  const TargetFiles target = target_files(machine.triple);
  if (target.format == ObjectFormat::elf) return elf_data_object(data_, pointers_, target, symbol);
  std::ranges::sort(pointers_, {}, &DataPointer::place);
  if (target.format == ObjectFormat::wasm) narrow();
  return compile_data(data_, pointers_, machine, symbol);
}

}  // namespace onnxc::backends
