#include "backends/runtime/platform/system.h"

#include "backends/runtime/core/text.h"
#include "backends/runtime/platform/memory.h"
#include "backends/runtime/platform/windows/kernel32.h"

extern "C" {
/// The linker defines it at the start of the DLL, which is the DLL's handle.
extern const char __ImageBase;
/// Any object that computes with floats refers to this, to draw in a part of a C runtime that x86-64 does without.
extern const int _fltused = 0;
}

namespace onnxc::runtime {
namespace {

constexpr uint32_t forever = 0xffffffff;
constexpr uint32_t utf8 = 65001;
constexpr uint32_t page_read_only = 2;
constexpr uint32_t page_read_write = 4;

uint32_t run_thread(void* thread) {
  static_cast<Thread*>(thread)->main(static_cast<Thread*>(thread)->argument);
  return 0;
}

/// Gives "" if the text does not fit.
template <size_t capacity>
void to_utf8(const wchar_t* wide, char (&text)[capacity]) {
  if (WideCharToMultiByte(utf8, 0, wide, -1, text, capacity, nullptr, nullptr) == 0) text[0] = '\0';
}

/// Returns false.
bool add_last_error(Text& reason) {
  // FORMAT_MESSAGE_FROM_SYSTEM, IGNORE_INSERTS and MAX_WIDTH_MASK, which leaves out the breaks of lines.
  constexpr uint32_t plain_line = 0x12ff;
  constexpr uint32_t longest = 256;
  const uint32_t code = GetLastError();
  wchar_t wide[longest];
  uint32_t length = FormatMessageW(plain_line, nullptr, code, 0, wide, longest, nullptr);
  while (length > 0 && (wide[length - 1] == L' ' || wide[length - 1] == L'.')) --length;
  wide[length] = L'\0';
  char text[3 * longest];
  to_utf8(wide, text);
  reason.add("%s (error %u)", text, code);
  return false;
}

bool map_open_file(Handle opened, Pages& file, Text& reason) {
  constexpr uint32_t to_read = 4;
  int64_t bytes = 0;
  if (GetFileSizeEx(opened, &bytes) == 0) return add_last_error(reason);
  if (bytes == 0) return true;
  Handle mapping = CreateFileMappingW(opened, nullptr, page_read_only, 0, 0, nullptr);
  if (mapping == nullptr) return add_last_error(reason);
  file = {static_cast<char*>(MapViewOfFile(mapping, to_read, 0, 0, 0)), bytes};
  const bool mapped = file.start != nullptr || add_last_error(reason);
  CloseHandle(mapping);
  return mapped;
}

}  // namespace

int64_t usable_cpus() {
  constexpr uint16_t all_groups = 0xffff;
  uint64_t allowed = 0;
  uint64_t present = 0;
  // The masks are of one group of up to 64 CPUs, and zero if the process has threads in several.
  const bool is_confined = GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) != 0 && allowed != present;
  return max<int64_t>(1, is_confined ? __builtin_popcountll(allowed) : GetActiveProcessorCount(all_groups));
}

int64_t now_in_nanoseconds() {
  constexpr int64_t second = 1'000'000'000;
  int64_t ticks = 0;
  int64_t rate = 1;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks / rate * second + ticks % rate * second / rate;
}

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

void* allocate_aligned(size_t bytes) { return _aligned_malloc(bytes, cache_line); }
void free_aligned(void* memory) { _aligned_free(memory); }

bool grow_pages(Pages& pages, int64_t bytes) {
  constexpr int64_t page = 4096;
  constexpr uint32_t reserve_and_commit = 0x3000;
  bytes = round_up(bytes, page);
  char* start = static_cast<char*>(VirtualAlloc(nullptr, bytes, reserve_and_commit, page_read_write));
  if (start == nullptr) return false;
  if (pages.start != nullptr) {
    memcpy(start, pages.start, pages.bytes);
    free_pages(pages);
  }
  pages = {start, bytes};
  return true;
}

void free_pages(const Pages& pages) {
  constexpr uint32_t release = 0x8000;
  VirtualFree(pages.start, 0, release);
}

/// Windows gives large pages only to a process with a privilege that users lack.
void prefer_huge_pages(const void* /*start*/, int64_t /*bytes*/) {}

bool start_thread(Thread& thread) {
  thread.handle = reinterpret_cast<uintptr_t>(CreateThread(nullptr, 0, run_thread, &thread, 0, nullptr));
  return thread.handle != 0;
}

void join_thread(Thread& thread) {
  auto* handle = reinterpret_cast<Handle>(thread.handle);
  WaitForSingleObject(handle, forever);
  CloseHandle(handle);
}

void yield_cpu() { SwitchToThread(); }

void sleep_on(Sleeper& sleeper) {
  auto& [lock, condition] = sleeper.handles;
  AcquireSRWLockExclusive(&lock);
  if (__atomic_load_n(&sleeper.asleep, __ATOMIC_SEQ_CST) != 0) SleepConditionVariableSRW(&condition, &lock, forever, 0);
  ReleaseSRWLockExclusive(&lock);
}

void wake_up(Sleeper& sleeper) {
  auto& [lock, condition] = sleeper.handles;
  // Once the lock is free, the sleeper either waits already or has yet to look at `asleep`.
  AcquireSRWLockExclusive(&lock);
  ReleaseSRWLockExclusive(&lock);
  WakeConditionVariable(&condition);
}

bool map_file(const char* path, Pages& file, Text& reason) {
  constexpr uint32_t refuse_invalid = 8;
  constexpr uint32_t generic_read = 0x80000000;
  constexpr uint32_t others_may_read_and_delete = 5;
  constexpr uint32_t open_existing = 3;
  wchar_t wide[longest_path];
  if (MultiByteToWideChar(utf8, refuse_invalid, path, -1, wide, longest_path) == 0) return add_last_error(reason);
  Handle opened = CreateFileW(wide, generic_read, others_may_read_and_delete, nullptr, open_existing, 0, nullptr);
  if (reinterpret_cast<intptr_t>(opened) == -1) return add_last_error(reason);
  const bool mapped = map_open_file(opened, file, reason);
  CloseHandle(opened);
  return mapped;
}

void unmap_file(const Pages& file) { UnmapViewOfFile(file.start); }

void find_own_path(char (&path)[longest_path]) {
  wchar_t wide[longest_path];
  const uint32_t length = GetModuleFileNameW(&__ImageBase, wide, longest_path);
  wide[length < longest_path ? length : 0] = L'\0';
  to_utf8(wide, path);
}

}  // namespace onnxc::runtime
