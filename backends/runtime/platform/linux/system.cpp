#include "backends/runtime/platform/system.h"

#include "backends/runtime/core/text.h"
#include "backends/runtime/platform/linux/glibc.h"

namespace onnxc::runtime {
namespace {

constexpr int clock_monotonic = 1;
constexpr int protect_read = 1;
constexpr int map_private = 2;
constexpr int seek_from_end = 2;
constexpr int set_signal_mask = 2;
constexpr int futex_wait_private = 128;
constexpr int futex_wake_private = 129;
#if defined(__x86_64__)
constexpr long futex_call = 202;
#else
constexpr long futex_call = 98;
#endif

void* run_thread(void* thread) {
  static_cast<Thread*>(thread)->main(static_cast<Thread*>(thread)->argument);
  return nullptr;
}

bool map_open_file(int descriptor, Pages& file) {
  // This gives the best reason for a folder.
  if (char nothing = 0; read(descriptor, &nothing, 0) < 0) return false;
  const int64_t bytes = lseek(descriptor, 0, seek_from_end);
  if (bytes <= 0) return bytes == 0;
  void* start = mmap(nullptr, bytes, protect_read, map_private, descriptor, 0);
  if (reinterpret_cast<intptr_t>(start) == -1) return false;
  file = {static_cast<char*>(start), bytes};
  return true;
}

/// Replaces an address in `found` by the path of the library that holds it, which is empty for the program itself.
int find_holder(LoadedObject* object, size_t /*bytes*/, void* found) {
  const char*& address = *static_cast<const char**>(found);
  constexpr uint32_t loaded_segment = 1;
  for (const Segment* segment = object->segments; segment < object->segments + object->segment_count; ++segment) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - object->base - segment->address;
    if (segment->type != loaded_segment || offset >= segment->memory_bytes) continue;
    address = object->path;
    return 1;
  }
  return 0;
}

}  // namespace

#if defined(__aarch64__)
bool has_feature(const char* name) {
  struct Feature {
    char name[8];
    /// AT_HWCAP or AT_HWCAP2.
    uint8_t entry;
    uint8_t bit;
  };
  static constexpr Feature features[] = {{"neon", 16, 1}, {"dotprod", 16, 20}, {"i8mm", 26, 13}, {"bf16", 26, 14}};
  for (const Feature& feature : features) {
    if (strcmp(feature.name, name) == 0) return (getauxval(feature.entry) >> feature.bit & 1) != 0;
  }
  return false;
}
#endif

int64_t now_in_nanoseconds() {
  TimeSpec time;
  clock_gettime(clock_monotonic, &time);
  return time.seconds * 1'000'000'000 + time.nanoseconds;
}

int process_id() { return getpid(); }

bool start_thread(Thread& thread) {
  // The thread inherits this mask, which leaves signals to the program's own threads.
  SignalSet all;
  SignalSet earlier;
  sigfillset(&all);
  pthread_sigmask(set_signal_mask, &all, &earlier);
  const bool started = pthread_create(&thread.handle, nullptr, run_thread, &thread) == 0;
  pthread_sigmask(set_signal_mask, &earlier, nullptr);
  return started;
}

void join_thread(Thread& thread) { pthread_join(thread.handle, nullptr); }
void yield_cpu() { sched_yield(); }

void sleep_on(Sleeper& sleeper) { syscall(futex_call, &sleeper.asleep, futex_wait_private, 1, nullptr); }
void wake_up(Sleeper& sleeper) { syscall(futex_call, &sleeper.asleep, futex_wake_private, 1); }

bool map_file(const char* path, Pages& file, Text& reason) {
  const int descriptor = open(path, open_read_only_close_on_exec);
  const bool mapped = descriptor >= 0 && map_open_file(descriptor, file);
  if (!mapped) reason.add("%s", strerror(*__errno_location()));
  if (descriptor >= 0) close(descriptor);
  return mapped;
}

void unmap_file(const Pages& file) { munmap(file.start, file.bytes); }

void find_own_path(char (&path)[longest_path]) {
  char program[longest_path] = {};
  const char* next = reinterpret_cast<const char*>(&find_holder);
  if (dl_iterate_phdr(find_holder, static_cast<void*>(&next)) == 0 || *next == '\0') {
    readlink("/proc/self/exe", program, sizeof program - 1);
    next = program;
  }
  // Steps that lead nowhere, "//" and "/./", are left out.
  size_t length = 0;
  for (; *next != '\0' && length + 1 < longest_path; ++next) {
    const bool after_slash = length > 0 && path[length - 1] == '/';
    if (!after_slash || (*next != '/' && (*next != '.' || next[1] != '/'))) path[length++] = *next;
  }
  path[length] = '\0';
}

}  // namespace onnxc::runtime
