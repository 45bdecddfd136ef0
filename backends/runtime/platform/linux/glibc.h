#pragma once

#include "backends/runtime/platform/libc.h"

// What the runtime needs of glibc on 64-bit Linux. Only this folder and the drivers of devices, which are for Linux
// alone, may include it. Each function here must be listed in Stubs.cmake.

namespace onnxc::runtime {

struct TimeSpec {
  int64_t seconds;
  int64_t nanoseconds;
};

struct SignalSet {
  uint64_t bits[16];
};

/// pthread_mutex_t, which is unlocked when all zeros.
struct Mutex {
  uint64_t words[6];
};

/// Elf64_Phdr, and below it the start of dl_phdr_info.
struct Segment {
  uint32_t type;
  uint32_t flags;
  uint64_t offset;
  uint64_t address;
  uint64_t physical_address;
  uint64_t file_bytes;
  uint64_t memory_bytes;
  uint64_t alignment;
};

struct LoadedObject {
  uintptr_t base;
  const char* path;
  const Segment* segments;
  uint16_t segment_count;
};

inline constexpr int open_read_only_close_on_exec = 02000000;
/// RTLD_NOW | RTLD_NODELETE.
inline constexpr int bind_now_and_never_unload = 0x1002;

extern "C" {
int* __errno_location();
void* aligned_alloc(size_t alignment, size_t bytes);
int clock_gettime(int clock, TimeSpec* time);
int close(int descriptor);
/// Unlike dladdr, it has always been in libc.so.6.
int dl_iterate_phdr(int (*visit)(LoadedObject* object, size_t bytes, void* data), void* data);
int dlclose(void* library);
char* dlerror();
void* dlopen(const char* name, int flags);
void* dlsym(void* library, const char* symbol);
void free(void* memory);
unsigned long getauxval(unsigned long type);
int getpid();
long lseek(int descriptor, long offset, int whence);
int madvise(void* start, size_t bytes, int advice);
void* mmap(void* hint, size_t bytes, int protection, int flags, int descriptor, long offset);
void* mremap(void* start, size_t old_bytes, size_t new_bytes, int flags, ...);
int munmap(void* start, size_t bytes);
int open(const char* path, int flags, ...);
int pthread_create(uintptr_t* thread, const void* attributes, void* (*start)(void*), void* argument);
int pthread_join(uintptr_t thread, void** result);
int pthread_mutex_lock(Mutex* mutex);
int pthread_mutex_unlock(Mutex* mutex);
int pthread_sigmask(int how, const SignalSet* mask, SignalSet* earlier);
long read(int descriptor, void* buffer, size_t bytes);
long readlink(const char* path, char* buffer, size_t bytes);
int sched_getaffinity(int process, size_t bytes, void* mask);
int sched_yield();
int sigfillset(SignalSet* set);
char* strerror(int code);
long strtol(const char* text, char** end, int base);
long syscall(long number, ...);
}

}  // namespace onnxc::runtime
