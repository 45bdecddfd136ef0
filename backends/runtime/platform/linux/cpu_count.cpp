#include "backends/runtime/core/text.h"
#include "backends/runtime/platform/linux/glibc.h"
#include "backends/runtime/platform/system.h"

namespace onnxc::runtime {
namespace {

constexpr int64_t unlimited = INT64_MAX;

/// The start of a file; empty if it cannot be read.
struct SmallFile {
  explicit SmallFile(const char* path) {
    const int descriptor = open(path, open_read_only_close_on_exec);
    if (descriptor < 0) return;
    read(descriptor, text, sizeof text - 1);
    close(descriptor);
  }

  char text[4096] = {};
};

/// "max" and -1 both stand for no quota.
int64_t cpus_for(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : unlimited;
}

int64_t quota_in_version_2(const char* group) {
  SmallFile file(Text().add("/sys/fs/cgroup%s/cpu.max", group).c_str());
  char* period = nullptr;
  const int64_t quota = strtol(file.text, &period, 10);
  return cpus_for(quota, strtol(period, nullptr, 10));
}

int64_t quota_in_version_1(const char* group) {
  const auto number = [group](const char* name) {
    return strtol(SmallFile(Text().add("/sys/fs/cgroup/cpu%s/%s", group, name).c_str()).text, nullptr, 10);
  };
  return cpus_for(number("cpu.cfs_quota_us"), number("cpu.cfs_period_us"));
}

/// The least quota of this process's group and those above it. `marker` comes just before the group's path.
int64_t least_quota(const char* marker, int64_t (*quota_in)(const char* group)) {
  SmallFile groups("/proc/self/cgroup");
  char* group = strstr(groups.text, marker);
  if (group == nullptr) return unlimited;
  group += strlen(marker);
  if (char* end = strchr(group, '\n')) *end = '\0';
  int64_t least = quota_in(group);
  while (char* slash = strrchr(group, '/')) {
    *slash = '\0';
    least = min(least, quota_in(group));
  }
  return least;
}

int64_t cpus_in_affinity() {
  uint64_t mask[128] = {};
  if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
  int64_t count = 0;
  for (const uint64_t word : mask) count += __builtin_popcountll(word);
  return count;
}

}  // namespace

int64_t usable_cpus() {
  const int64_t version_1 =
      min(least_quota("cpu,cpuacct:", quota_in_version_1), least_quota("cpu:", quota_in_version_1));
  return min(cpus_in_affinity(), min(version_1, least_quota("0::", quota_in_version_2)));
}

}  // namespace onnxc::runtime
