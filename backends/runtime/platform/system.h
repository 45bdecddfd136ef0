#pragma once

#include "backends/runtime/platform/libc.h"

// All that the runtime asks of an operating system or an engine. The folders linux, windows and web each implement it.

namespace onnxc::runtime {

class Text;

// The machine

/// Whether the CPU has the extension that LLVM calls `name`, and the system lets programs use it.
/// False for a name that is not known.
bool has_feature(const char* name);
/// The CPUs that this thread may run on, or fewer if a quota is less.
int64_t usable_cpus();
/// Of a clock that never goes back.
int64_t now_in_nanoseconds();
/// Differs in the child after a fork.
int process_id();

// Memory

inline constexpr int64_t cache_line = 64;

/// `bytes` is a whole number of cache lines, and they are aligned so. Null if there is no memory.
void* allocate_aligned(size_t bytes);
/// Null is ignored.
void free_aligned(void* memory);

/// Memory for tensors, aligned at least to a cache line. It holds anything at first.
struct Pages {
  char* start = nullptr;
  int64_t bytes = 0;
};

/// Makes `pages`, which may be empty, hold `bytes` or more. Their contents stay, though they may move. False, with no
/// change, if there is no memory.
[[nodiscard]] bool grow_pages(Pages& pages, int64_t bytes);
void free_pages(const Pages& pages);
/// Asks for huge pages under a page-aligned range, if the system has them and the range can fill one.
void prefer_huge_pages(const void* start, int64_t bytes);

// Threads

/// It must stay where it is from its start until it is joined.
struct Thread {
  void (*main)(void* argument);
  void* argument;
  uintptr_t handle;
};

[[nodiscard]] bool start_thread(Thread& thread);
void join_thread(Thread& thread);
/// Offers this CPU to other threads.
void yield_cpu();

/// Where one thread sleeps. It starts as all zeros.
struct Sleeper {
  uint32_t asleep;
  /// For a system that cannot wait on an address.
  uintptr_t handles[2];
};

/// Sleeps unless `asleep` is zero. It may end early.
void sleep_on(Sleeper& sleeper);
/// Call it after clearing `asleep`.
void wake_up(Sleeper& sleeper);

// Files. Paths are UTF-8.

#if defined(_WIN32)
inline constexpr char path_separator = '\\';
#else
inline constexpr char path_separator = '/';
#endif
inline constexpr size_t longest_path = 4096;

/// Maps all of a file for reading. If it cannot, it adds the system's reason to `reason`.
[[nodiscard]] bool map_file(const char* path, Pages& file, Text& reason);
void unmap_file(const Pages& file);
/// The library or program that holds this runtime, or "" if that is not known.
void find_own_path(char (&path)[longest_path]);

}  // namespace onnxc::runtime
