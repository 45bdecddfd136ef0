#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

// What the runtime needs of glibc on 64-bit Linux. The host's headers are not used: they serve one architecture, and
// may redirect calls to symbols that older releases lack. Each function here must be listed in Stubs.cmake.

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

using ThreadId = unsigned long;

inline constexpr int clock_monotonic = 1;
inline constexpr int open_read_only_close_on_exec = 02000000;
inline constexpr int protect_read_write = 3;
inline constexpr int map_private_anonymous = 0x22;
inline constexpr int remap_may_move = 1;
inline constexpr int advise_huge_pages = 14;
inline constexpr int set_signal_mask = 2;
/// RTLD_NOW | RTLD_NODELETE.
inline constexpr int bind_now_and_never_unload = 0x1002;
inline constexpr int futex_wait_private = 128;
inline constexpr int futex_wake_private = 129;
#if defined(__x86_64__)
inline constexpr long futex_call = 202;
#else
inline constexpr long futex_call = 98;
#endif

extern "C" {
int* __errno_location();
void* aligned_alloc(size_t alignment, size_t bytes);
int clock_gettime(int clock, TimeSpec* time);
int close(int descriptor);
int dlclose(void* library);
char* dlerror();
void* dlopen(const char* name, int flags);
void* dlsym(void* library, const char* symbol);
void free(void* memory);
unsigned long getauxval(unsigned long type);
int getpid();
long lseek(int descriptor, long offset, int whence);
int madvise(void* start, size_t bytes, int advice);
int memcmp(const void* a, const void* b, size_t bytes);
void* memcpy(void* target, const void* source, size_t bytes);
void* memmove(void* target, const void* source, size_t bytes);
void* memset(void* target, int byte, size_t bytes);
void* mmap(void* hint, size_t bytes, int protection, int flags, int descriptor, long offset);
void* mremap(void* start, size_t old_bytes, size_t new_bytes, int flags, ...);
int munmap(void* start, size_t bytes);
int open(const char* path, int flags, ...);
int pthread_create(ThreadId* thread, const void* attributes, void* (*start)(void*), void* argument);
int pthread_join(ThreadId thread, void** result);
int pthread_mutex_lock(Mutex* mutex);
int pthread_mutex_unlock(Mutex* mutex);
int pthread_sigmask(int how, const SignalSet* mask, SignalSet* earlier);
long read(int descriptor, void* buffer, size_t bytes);
long readlink(const char* path, char* buffer, size_t bytes);
int sched_getaffinity(int process, size_t bytes, void* mask);
int sched_yield();
int sigfillset(SignalSet* set);
char* strchr(const char* text, int character);
int strcmp(const char* a, const char* b);
char* strerror(int code);
size_t strlen(const char* text);
char* strrchr(const char* text, int character);
char* strstr(const char* text, const char* part);
long strtol(const char* text, char** end, int base);
long syscall(long number, ...);
int vsnprintf(char* buffer, size_t bytes, const char* format, va_list arguments);
}

template <class T>
constexpr T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

inline int64_t now_in_nanoseconds() {
  TimeSpec time;
  clock_gettime(clock_monotonic, &time);
  return time.seconds * 1'000'000'000 + time.nanoseconds;
}

}  // namespace onnxc::runtime

inline void* operator new(size_t /*bytes*/, void* place) noexcept { return place; }
