#include "tools/driver/cache/cache.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "tools/driver/cache/content_hash.h"

namespace onnxc::driver {
namespace {

namespace fs = std::filesystem;

/// An entry is this line, a line with the hash of its name and contents, and the contents.
constexpr std::string_view first_line = "onnx-compile cache entry 1\n";
constexpr size_t hash_digits = 32;
/// A temporary file that is this old belongs to a process that was killed.
constexpr int64_t abandoned_after_seconds = 3600;

std::string_view extension(Cache::Kind kind) { return kind == Cache::Kind::code ? ".code" : ".outputs"; }

std::string entry_name(Cache::Kind kind, std::string_view key) {
  return fmt::format("{}{}", hash_bytes(compiler_hash() + std::string(key)), extension(kind));
}

std::string header(const std::string& name, std::string_view contents) {
  return fmt::format("{}{}\n", first_line, hash_bytes(name + hash_bytes(contents)));
}

struct Entry {
  fs::path path;
  /// Nothing for an abandoned temporary file.
  std::optional<Cache::Kind> kind;
  int64_t bytes = 0;
  std::pair<int64_t, int64_t> last_used;
};

/// Goes by name, so that a folder that also holds other files loses none of them.
std::vector<Entry> list_entries(const std::string& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    const std::string name = file->path().filename();
    struct stat status{};
    if (::lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    Entry entry{file->path(), std::nullopt, status.st_size, {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
    for (const Cache::Kind kind : {Cache::Kind::code, Cache::Kind::outputs}) {
      if (name.find_first_not_of("0123456789abcdef") == hash_digits && name.substr(hash_digits) == extension(kind)) {
        entry.kind = kind;
      }
    }
    const bool abandoned = name.starts_with(".onnx-compile-") && name.ends_with(".tmp") &&
                           std::time(nullptr) - status.st_mtime > abandoned_after_seconds;
    if (entry.kind || abandoned) entries.push_back(std::move(entry));
  }
  return entries;
}

/// Each is a folder that is named after a key, and whose users lock its file `lock`.
std::vector<fs::path> list_libraries(const std::string& folder) {
  std::vector<fs::path> libraries;
  std::error_code error;
  for (fs::directory_iterator entry(folder + "libraries", error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const bool is_key = name.size() == hash_digits && name.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (is_key && ::access((entry->path() / "lock").c_str(), F_OK) == 0) libraries.push_back(entry->path());
  }
  return libraries;
}

int64_t bytes_in(const fs::path& library) {
  int64_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator file(library, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    struct stat status{};
    if (::lstat(file->path().c_str(), &status) == 0) bytes += status.st_size;
  }
  return bytes;
}

void remove_unless_locked(const fs::path& library) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock(std::fopen((library / "lock").c_str(), "r+e"),
                                                             std::fclose);
  if (lock && ::flock(::fileno(lock.get()), LOCK_EX | LOCK_NB) != 0) return;
  std::error_code error;
  fs::remove_all(library, error);
  if (error) fail("{}: cannot remove the folder: {}", library.string(), error.message());
}

}  // namespace

std::string default_cache_folder() {
  const char* base = std::getenv("XDG_CACHE_HOME");
  if (base != nullptr && *base == '/') return fs::path(base) / "onnx-compile";
  const char* home = std::getenv("HOME");
  passwd entry{};
  passwd* user = nullptr;
  std::array<char, 4096> texts{};
  if (home == nullptr) ::getpwuid_r(::getuid(), &entry, texts.data(), texts.size(), &user);
  if (user != nullptr) home = user->pw_dir;
  return fs::path(home != nullptr && *home == '/' ? home : "/") / ".cache/onnx-compile";
}

Cache::Cache(const std::string& folder, int64_t most_bytes)
    : folder_(folder + "/"),
      most_bytes_(most_bytes > 0 ? most_bytes : default_bytes),
      most_library_bytes_(most_bytes > 0 ? most_bytes : default_library_bytes) {}

std::optional<std::string> Cache::find(const std::string& key) {
  std::optional<std::string> code = read(Kind::code, key);
  ++(code ? hits_ : misses_);
  return code;
}

void Cache::keep(const std::string& key, const std::string& bytes) { write(Kind::code, key, bytes); }

std::optional<std::string> Cache::read(Kind kind, std::string_view key) const {
  const std::string name = entry_name(kind, key);
  const std::string path = folder_ + name;
  std::ostringstream stream;
  stream << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string entry = std::move(stream).str();
  std::string contents = entry.substr(std::min(entry.size(), first_line.size() + hash_digits + 1));
  if (!entry.starts_with(header(name, contents))) return std::nullopt;
  // The time only decides what trim() removes first.
  ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return contents;
}

void Cache::write(Kind kind, std::string_view key, std::string_view bytes) {
  const std::string name = entry_name(kind, key);
  try {
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error) fail("{}: cannot make the folder: {}", folder_, error.message());
    OutputFile file(folder_ + name);
    file.append(header(name, bytes));
    file.append(bytes);
    file.commit();
  } catch (const UserError& error) {
    const std::lock_guard lock(mutex_);
    trouble_ = error.what();
  }
}

void Cache::trim() const {
  std::vector<Entry> entries = list_entries(folder_);
  std::ranges::sort(entries, std::greater(), &Entry::last_used);
  int64_t kept = 0;
  for (const Entry& entry : entries) {
    std::error_code taken_by_another;
    // One that is too large by itself must not push all others out.
    if (entry.kind && entry.bytes <= most_bytes_ && (kept += entry.bytes) <= most_bytes_) continue;
    fs::remove(entry.path, taken_by_another);
  }
}

void Cache::trim_libraries() const {
  std::vector<std::pair<fs::file_time_type, fs::path>> libraries;
  std::error_code taken_by_another;
  for (const fs::path& library : list_libraries(folder_))
    libraries.emplace_back(fs::last_write_time(library, taken_by_another), library);
  std::ranges::sort(libraries, std::greater());
  int64_t kept = 0;
  for (const auto& [last_used, library] : libraries) {
    try {
      if ((kept += bytes_in(library)) > most_library_bytes_) remove_unless_locked(library);
    } catch (const UserError&) {
      continue;  // It may be another user's, and costs only space.
    }
  }
}

void Cache::clear() const {
  for (const Entry& entry : list_entries(folder_)) {
    std::error_code error;
    fs::remove(entry.path, error);
    if (error) fail("{}: cannot remove the file: {}", entry.path.string(), error.message());
  }
  for (const fs::path& library : list_libraries(folder_)) remove_unless_locked(library);
}

CacheStatistics Cache::statistics() const {
  CacheStatistics statistics{.most_bytes = most_bytes_};
  for (const Entry& entry : list_entries(folder_)) {
    if (entry.kind) ++(entry.kind == Kind::code ? statistics.code_entries : statistics.output_entries);
    statistics.bytes += entry.bytes;
  }
  for (const fs::path& library : list_libraries(folder_)) {
    ++statistics.libraries;
    statistics.library_bytes += bytes_in(library);
  }
  return statistics;
}

std::string Cache::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

}  // namespace onnxc::driver
