#pragma once

#include <stddef.h>
#include <stdint.h>

// The part of C's library that every target has. No header of a C library is used: each serves one architecture, and
// may redirect calls to symbols that older releases lack. Each function here must be listed in Stubs.cmake.

namespace onnxc::runtime {

extern "C" {
int memcmp(const void* a, const void* b, size_t bytes);
void* memcpy(void* target, const void* source, size_t bytes);
void* memmove(void* target, const void* source, size_t bytes);
void* memset(void* target, int byte, size_t bytes);
char* strchr(const char* text, int character);
int strcmp(const char* a, const char* b);
size_t strlen(const char* text);
char* strrchr(const char* text, int character);
char* strstr(const char* text, const char* part);
}

template <class T>
constexpr T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
constexpr T max(T a, T b) {
  return a < b ? b : a;
}

}  // namespace onnxc::runtime

inline void* operator new(size_t /*bytes*/, void* place) noexcept { return place; }
