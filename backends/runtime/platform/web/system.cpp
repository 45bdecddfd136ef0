// WebAssembly has no system. The loader in backends/package/web brings what there is: it starts the workers, and
// streams the file of weights into memory, before it loads the model. Each session has a module and a memory of its
// own.

#include "backends/runtime/platform/system.h"

#include "backends/runtime/core/program.h"
#include "backends/runtime/platform/memory.h"
#include "backends/runtime/platform/spin.h"

extern "C" {
[[clang::import_module("env"), clang::import_name("now")]] double now_in_milliseconds();
// Those of wasi-libc, which serve one thread at a time.
void* aligned_alloc(size_t alignment, size_t bytes);
void free(void* memory);
}

namespace onnxc::runtime {
namespace {

constexpr int64_t forever = -1;

struct Host {
  bool has_relaxed_simd;
  bool heap_is_locked;
  Pages weights_file;
  int64_t workers;
  /// For each worker, the address of the Thread that it runs, or zero.
  int32_t jobs[most_threads];
};

Host host;

int32_t job_of(size_t worker) { return __atomic_load_n(&host.jobs[worker], __ATOMIC_SEQ_CST); }

}  // namespace

bool has_feature(const char* name) {
  return strcmp(name, "simd128") == 0 || (host.has_relaxed_simd && strcmp(name, "relaxed-simd") == 0);
}

int64_t usable_cpus() { return 1 + host.workers; }
int64_t now_in_nanoseconds() { return static_cast<int64_t>(now_in_milliseconds() * 1e6); }
int process_id() { return 1; }

void* allocate_aligned(size_t bytes) {
  const SpinLock lock(host.heap_is_locked);
  return aligned_alloc(cache_line, bytes);
}

void free_aligned(void* memory) {
  const SpinLock lock(host.heap_is_locked);
  free(memory);
}

bool grow_pages(Pages& pages, int64_t bytes) {
  bytes = round_up(bytes, cache_line);
  char* start = bytes <= PTRDIFF_MAX ? static_cast<char*>(allocate_aligned(bytes)) : nullptr;
  if (start == nullptr) return false;
  memcpy(start, pages.start, pages.bytes);
  free_pages(pages);
  pages = {start, bytes};
  return true;
}

void free_pages(const Pages& pages) { free_aligned(pages.start); }
void prefer_huge_pages(const void* /*start*/, int64_t /*bytes*/) {}

bool start_thread(Thread& thread) {
  for (thread.handle = 0; thread.handle < host.workers; ++thread.handle) {
    if (job_of(thread.handle) != 0) continue;
    __atomic_store_n(&host.jobs[thread.handle], reinterpret_cast<intptr_t>(&thread), __ATOMIC_SEQ_CST);
    __builtin_wasm_memory_atomic_notify(&host.jobs[thread.handle], 1);
    return true;
  }
  return false;
}

void join_thread(Thread& thread) {
  spin_until([&] { return job_of(thread.handle) == 0; });
}

void yield_cpu() {}

void sleep_on(Sleeper& sleeper) {
  __builtin_wasm_memory_atomic_wait32(reinterpret_cast<int32_t*>(&sleeper.asleep), 1, forever);
}

void wake_up(Sleeper& sleeper) { __builtin_wasm_memory_atomic_notify(reinterpret_cast<int32_t*>(&sleeper.asleep), 1); }

bool map_file(const char* /*path*/, Pages& file, Text& /*reason*/) {
  file = host.weights_file;
  return true;
}

void unmap_file(const Pages& /*file*/) {}
void find_own_path(char (&path)[longest_path]) { path[0] = '\0'; }

// What the loader calls, beside the C interface.
extern "C" {

void host_start(bool has_relaxed_simd, size_t workers, char* weights_file, size_t weights_file_bytes) {
  host.has_relaxed_simd = has_relaxed_simd;
  host.workers = workers;
  host.weights_file = {weights_file, weights_file_bytes};
}

void* host_allocate(size_t bytes) { return bytes <= PTRDIFF_MAX ? allocate_lines(bytes) : nullptr; }
void host_free(void* memory) { free_aligned(memory); }

/// A worker stays in here until the loader ends it.
[[noreturn]] void host_serve(size_t worker) {
  for (;;) {
    while (job_of(worker) == 0) __builtin_wasm_memory_atomic_wait32(&host.jobs[worker], 0, forever);
    const auto* thread = reinterpret_cast<const Thread*>(job_of(worker));
    thread->main(thread->argument);
    __atomic_store_n(&host.jobs[worker], 0, __ATOMIC_SEQ_CST);
  }
}

}  // extern "C"

}  // namespace onnxc::runtime
