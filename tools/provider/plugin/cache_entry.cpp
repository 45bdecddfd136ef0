#include "tools/provider/plugin/cache_entry.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "compiler/frontend/read/wire_reader.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"
#include "compiler/support/parallel.h"
#include "tools/driver/cache/content_hash.h"

namespace onnxc::provider {
namespace {

namespace fs = std::filesystem;

constexpr size_t hash_digits = 32;

bool take_lock(const Descriptor& file, int operation) {
  while (::flock(file.get(), operation) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

/// Ends with its scope even if the host forks meanwhile.
class ExclusiveLock {
 public:
  explicit ExclusiveLock(const fs::path& path) : file_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    // It only saves work, and a cache that cannot be written has none.
    take_lock(file_, LOCK_EX);
  }
  ~ExclusiveLock() { take_lock(file_, LOCK_UN); }

 private:
  Descriptor file_;
};

}  // namespace

CacheEntry::CacheEntry(const Setup& setup, const std::string& key)
    : folder_(fs::path(setup.cache_folder) / "libraries" / key) {
  // A lock without links is that of an entry which was removed while this process waited.
  for (struct stat status{}; status.st_nlink == 0;) {
    std::error_code shown_by_open;
    fs::create_directories(folder_, shown_by_open);
    lock_ = Descriptor(::open((folder_ / "lock").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0666));
    take_lock(lock_, LOCK_SH);
    if (lock_.get() >= 0 && ::fstat(lock_.get(), &status) == 0) continue;
    folder_ = temporary_.emplace().path();
    return;
  }
  ::utimensat(AT_FDCWD, folder_.c_str(), nullptr, 0);
}

Plan CacheEntry::plan(const std::string& name, const std::function<Plan()>& make) const {
  const fs::path path = folder_ / (name + ".plan");
  if (const std::optional<Plan> stored = read_plan(path)) return stored.value();
  const ExclusiveLock making(folder_ / "making");
  if (const std::optional<Plan> stored = read_plan(path)) return stored.value();
  Plan made = make();
  if (const std::string bytes = encode(made); made.is_lasting) write_file(path, driver::hash_bytes(bytes) + bytes);
  return made;
}

std::optional<Plan> CacheEntry::read_plan(const fs::path& path) const {
  try {
    const MappedFile file(path);
    const std::string_view stored = frontend::as_text(file.bytes());
    const std::string_view bytes = stored.substr(std::min(hash_digits, stored.size()));
    if (!stored.starts_with(driver::hash_bytes(bytes))) return std::nullopt;
    Plan plan = decode<Plan>(bytes);
    for (const Cluster& cluster : plan.clusters) {
      std::vector<std::string> paths;
      for (const std::string& name : cluster.files) paths.push_back(folder_ / name);
      if (!paths.empty() && driver::hash_files(paths, available_cpus()) != cluster.files_hash) return std::nullopt;
      if (!cluster.source.empty() && !fs::exists(folder_ / cluster.source)) return std::nullopt;
    }
    return plan;
  } catch (const UserError&) {
    return std::nullopt;
  }
}

}  // namespace onnxc::provider
