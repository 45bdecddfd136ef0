#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "compiler/support/error.h"

namespace onnxc::test {

/// Each fuzzer defines this. Refusing the bytes with a UserError is fine; anything else that is thrown is a finding.
void fuzz(std::string_view bytes);

}  // namespace onnxc::test

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): libFuzzer's name, once in each program.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    onnxc::test::fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const onnxc::UserError&) {
    return 0;
  }
  return 0;
}
