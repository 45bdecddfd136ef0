#pragma once

#include <stddef.h>
#include <stdint.h>

// What the runtime needs of 64-bit Windows. No SDK is used. Each function here must be listed in Windows.cmake.

namespace onnxc::runtime {

using Handle = void*;

extern "C" {
// ucrtbase.dll
void* _aligned_malloc(size_t bytes, size_t alignment);
void _aligned_free(void* memory);

// kernel32.dll. A lock and a condition variable are each one word, which starts as zero.
void AcquireSRWLockExclusive(uintptr_t* lock);
int CloseHandle(Handle handle);
Handle CreateFileMappingW(Handle file, void* security, uint32_t protection, uint32_t size_high, uint32_t size_low,
                          const wchar_t* name);
Handle CreateFileW(const wchar_t* path, uint32_t access, uint32_t sharing, void* security, uint32_t disposition,
                   uint32_t flags, Handle model);
Handle CreateThread(void* security, size_t stack_bytes, uint32_t (*start)(void*), void* argument, uint32_t flags,
                    uint32_t* id);
uint32_t FormatMessageW(uint32_t flags, const void* source, uint32_t code, uint32_t language, wchar_t* text,
                        uint32_t capacity, void* arguments);
uint32_t GetActiveProcessorCount(uint16_t group);
Handle GetCurrentProcess();
uint32_t GetCurrentProcessId();
int GetFileSizeEx(Handle file, int64_t* bytes);
uint32_t GetLastError();
uint32_t GetModuleFileNameW(const void* module, wchar_t* path, uint32_t capacity);
int GetProcessAffinityMask(Handle process, uint64_t* of_process, uint64_t* of_system);
void* MapViewOfFile(Handle mapping, uint32_t access, uint32_t offset_high, uint32_t offset_low, size_t bytes);
int MultiByteToWideChar(uint32_t code_page, uint32_t flags, const char* text, int bytes, wchar_t* wide, int capacity);
int QueryPerformanceCounter(int64_t* ticks);
int QueryPerformanceFrequency(int64_t* ticks_per_second);
void ReleaseSRWLockExclusive(uintptr_t* lock);
int SleepConditionVariableSRW(uintptr_t* condition, uintptr_t* lock, uint32_t milliseconds, uint32_t flags);
int SwitchToThread();
int UnmapViewOfFile(const void* start);
void* VirtualAlloc(void* hint, size_t bytes, uint32_t kind, uint32_t protection);
int VirtualFree(void* start, size_t bytes, uint32_t kind);
uint32_t WaitForSingleObject(Handle handle, uint32_t milliseconds);
void WakeConditionVariable(uintptr_t* condition);
int WideCharToMultiByte(uint32_t code_page, uint32_t flags, const wchar_t* wide, int count, char* text, int capacity,
                        const char* substitute, int* has_substituted);
}

}  // namespace onnxc::runtime
