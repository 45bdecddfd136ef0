#include "backends/package/table_layout.h"

#include <algorithm>

#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

size_t NarrowLayout::offset_of(size_t host_offset) const {
  const auto field = std::ranges::lower_bound(fields_, host_offset, {}, &Field::host_offset);
  ONNXC_ASSERT(field != fields_.end() && field->host_offset == host_offset);
  return field->offset;
}

NarrowLayout NarrowLayout::scalar(size_t host_bytes, size_t bytes) {
  NarrowLayout layout;
  layout.host_bytes_ = host_bytes;
  layout.bytes_ = layout.alignment_ = bytes;
  layout.fields_.push_back({0, 0, bytes});
  return layout;
}

void NarrowLayout::append(const NarrowLayout& member, size_t host_alignment) {
  const size_t host_start = round_up(host_bytes_, host_alignment);
  const size_t start = round_up(bytes_, member.alignment_);
  for (const Field& field : member.fields_)
    fields_.push_back({host_start + field.host_offset, start + field.offset, field.bytes});
  host_bytes_ = host_start + member.host_bytes_;
  bytes_ = start + member.bytes_;
  alignment_ = std::max(alignment_, member.alignment_);
}

void NarrowLayout::close(size_t host_bytes, size_t host_alignment) {
  host_bytes_ = round_up(host_bytes_, host_alignment);
  bytes_ = round_up(bytes_, alignment_);
  ONNXC_ASSERT(host_bytes_ == host_bytes);
}

}  // namespace onnxc::backends
