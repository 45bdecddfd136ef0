#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "backends/runtime/device/device.h"

#define ASSERT_OK(call) ASSERT_EQ(call, ONNXC_OK) << error.message

namespace onnxc::runtime::device {

/// Kernel 0 is the CPU's. Kernel 1 is "add", in blocks of 4 threads, which takes two buffers of int32 and a scalar. It
/// writes the first buffer plus the scalar to the second, and reports its failure 1 for a negative element.
Code test_code();

class DeviceTest : public testing::Test {
 protected:
  using Numbers = std::vector<int32_t>;

  void SetUp() override;
  void TearDown() override;

  /// Freed after the test.
  char* memory(int64_t bytes);
  char* put(const Numbers& numbers);
  Numbers get(const char* address, int64_t count);
  onnxc_status add(char* source, char* target, int64_t blocks, int64_t addend);

  onnxc_error error{};
  Context* context = nullptr;
  Queue* queue = nullptr;
  char* failure = nullptr;
  std::vector<char*> allocations;
};

}  // namespace onnxc::runtime::device
