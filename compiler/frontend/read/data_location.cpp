#include "compiler/frontend/read/data_location.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <vector>

#include "compiler/support/error.h"

// The Hugging Face cache links a file once or twice:
//
//     CACHE/models--x/snapshots/REVISION/model.onnx  ->  CACHE/models--x/blobs/ETAG  ->  CACHE/blobs/3f/3f9a...
//
// The last is a store that all repositories share. A model reaches into it only through its own repository's blobs.

namespace onnxc::frontend {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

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

/// The canonical folder of each link on the way from an absolute `path`, and last that of the file.
Paths folders_on_the_way(fs::path path) {
  // As many as Linux follows.
  constexpr size_t most_links = 40;
  Paths folders;
  for (std::error_code error; !error && folders.size() <= most_links;) {
    folders.push_back(fs::canonical(path.parent_path(), error));
    if (!error) path = folders.back() / fs::read_symlink(path, error);
  }
  return folders;
}

/// Whether it is `blobs/<two hex digits>`.
bool is_in_store(const fs::path& folder) {
  const std::string name = folder.filename();
  const auto is_hex = [](unsigned char digit) { return std::isxdigit(digit) != 0; };
  return folder.parent_path().filename() == "blobs" && name.size() == 2 && std::ranges::all_of(name, is_hex);
}

/// The folder of the model's target, but never one of the store, which holds the files of other repositories.
fs::path target_folder_of(const fs::path& model) {
  const Paths folders = folders_on_the_way(model);
  return folders.size() > 1 && is_in_store(folders.back()) ? folders.end()[-2] : folders.back();
}

bool is_shared_blob_of(const fs::path& repository_blobs, const fs::path& file) {
  const Paths folders = folders_on_the_way(file);
  return repository_blobs.filename() == "blobs" && folders.size() > 1 && folders.end()[-2] == repository_blobs &&
         is_in_store(folders.back()) &&
         folders.back().parent_path() == repository_blobs.parent_path().parent_path() / "blobs";
}

}  // namespace

std::string locate_data(const std::string& model_path, const std::string& location) {
  if (model_path.empty()) {
    throw UserError("the model was given as bytes, so it has no folder to look in",
                    "name the folder of its data files, or compile it from its file");
  }
  const fs::path relative = checked_relative_path(location);
  std::error_code error;
  const fs::path model = fs::absolute(model_path, error);
  const fs::path folder = fs::canonical(model.parent_path(), error);
  const fs::path target_folder = target_folder_of(model);
  fs::path path = model.parent_path() / relative;
  fs::path file = fs::canonical(path, error);
  if (error == std::errc::no_such_file_or_directory) {
    path = target_folder / relative;
    file = fs::canonical(path, error);
  }
  if (error) {
    throw UserError("cannot open the file: " + error.message(), "a model's data files must be kept beside it");
  }
  if (!is_under(file, folder) && !is_under(file, target_folder) && !is_shared_blob_of(target_folder, path)) {
    throw UserError("it is a symbolic link that leads outside the model's folder, which is not allowed",
                    "move the data beside the model, or the model beside the data");
  }
  return path;
}

}  // namespace onnxc::frontend
