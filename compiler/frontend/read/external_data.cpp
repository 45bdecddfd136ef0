#include "compiler/frontend/read/external_data.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "compiler/frontend/read/file_kind.h"
#include "compiler/frontend/read/wire_reader.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

namespace fs = std::filesystem;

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

fs::path checked_relative_path(std::string location) {
  if (location.find('\0') != std::string::npos) fail("the location holds a NUL character");
  // Models saved on Windows have its separator and its drive letters.
  std::ranges::replace(location, '\\', '/');
  if (location.starts_with('/') || location.substr(1).starts_with(":/")) {
    fail("the location is absolute; it must be relative to the model's folder");
  }
  fs::path path = fs::path(location).lexically_normal();
  if (*path.begin() == "..") fail("the location leads outside the model's folder, which is not allowed");
  return path;
}

bool is_under(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

fs::path resolve(const fs::path& model, const fs::path& relative) {
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model, error).parent_path(), error);
  const fs::path target_folder = fs::canonical(model, error).parent_path();
  fs::path file = fs::canonical(folder / relative, error);
  if (error == std::errc::no_such_file_or_directory) file = fs::canonical(target_folder / relative, error);
  if (error) {
    throw UserError("cannot open the file: " + error.message(), "a model's data files must be kept beside it");
  }
  if (!is_under(file, folder) && !is_under(file, target_folder)) {
    throw UserError("it is a symbolic link that leads outside the model's folder, which is not allowed",
                    "move the data beside the model, or the model beside the data");
  }
  return file;
}

}  // namespace

const std::shared_ptr<const MappedFile>& ExternalData::open(const std::string& location) {
  std::shared_ptr<const MappedFile>& file = by_location_[location];
  if (file) return file;
  const std::string path = resolve(model_path_, checked_relative_path(location));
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
