#include "compiler/frontend/read/external_data.h"

#include <algorithm>
#include <charconv>

#include "compiler/frontend/read/data_location.h"
#include "compiler/frontend/read/file_kind.h"
#include "compiler/frontend/read/wire_reader.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

struct Extent {
  std::string location;
  int64_t offset = 0;
  /// Zero if it is not given.
  int64_t length = 0;
};

int64_t parse_count(const MetadataEntry& entry) {
  int64_t count = 0;
  const char* end = entry.value.data() + entry.value.size();
  const auto result = std::from_chars(entry.value.data(), end, count);
  if (result.ec != std::errc() || result.ptr != end || count < 0) {
    fail("the {} of its external data, {}, is not a number of bytes", entry.key, quote(entry.value));
  }
  return count;
}

Extent parse_extent(const Metadata& entries) {
  Extent extent;
  for (const MetadataEntry& entry : entries) {
    if (entry.key == "location") extent.location = entry.value;
    if (entry.key == "offset") extent.offset = parse_count(entry);
    if (entry.key == "length") extent.length = parse_count(entry);
  }
  if (extent.location.empty()) fail("its data is external, but no location is given");
  return extent;
}

}  // namespace

const std::shared_ptr<const MappedFile>& ExternalData::open(const std::string& location) {
  std::shared_ptr<const MappedFile>& file = by_location_[location];
  if (file) return file;
  const std::string path = locate_data(model_path_, location);
  file = std::make_shared<const MappedFile>(path);
  refuse_lfs_pointer(as_text(file->bytes()));
  if (std::ranges::count(paths_, path) == 0) paths_.push_back(path);
  return file;
}

Tensor ExternalData::tensor(ElementType type, std::vector<int64_t> shape, const Metadata& entries) {
  const Extent extent = parse_extent(entries);
  const int64_t length = storage_bytes(type, element_count(shape));
  if (extent.length != 0 && extent.length != length) {
    fail("its external data has a length of {} bytes, but its type and shape need {}", extent.length, length);
  }
  const auto read = [&] {
    const std::shared_ptr<const MappedFile>& file = open(extent.location);
    const int64_t size = std::ssize(file->bytes());
    if (length > 0 && (extent.offset > size || length > size - extent.offset)) {
      throw UserError(fmt::format("the file is too short: it has {} bytes, and the tensor needs {} at offset {}", size,
                                  length, extent.offset),
                      "if it was downloaded, the download may have been cut off");
    }
    return Tensor(type, std::move(shape), length == 0 ? Bytes() : file->bytes().subspan(extent.offset, length), file);
  };
  return with_context([&] { return "external data " + quote(extent.location); }, read);
}

}  // namespace onnxc::frontend
