#include "tests/backends/runtime/device_test.h"

#include <gmock/gmock.h>

#include <thread>

// What every device must do.

namespace onnxc::runtime::device {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

}  // namespace

void DeviceTest::SetUp() {
  ASSERT_OK(open(test_code(), 0, &context, &error));
  ASSERT_OK(create_queue(context, nullptr, &queue, &error));
  failure = put({0});
}

void DeviceTest::TearDown() {
  if (queue != nullptr) free_queue(queue);
  for (char* address : allocations) release(context, address);
  if (context != nullptr) close(context);
}

char* DeviceTest::memory(int64_t bytes) {
  EXPECT_EQ(allocate(context, bytes, &allocations.emplace_back(), &error), ONNXC_OK) << error.message;
  return allocations.back();
}

char* DeviceTest::put(const Numbers& numbers) {
  char* address = memory(4 * std::ssize(numbers));
  EXPECT_EQ(upload(queue, address, reinterpret_cast<const char*>(numbers.data()), 4 * std::ssize(numbers), &error),
            ONNXC_OK);
  return address;
}

DeviceTest::Numbers DeviceTest::get(const char* address, int64_t count) {
  Numbers numbers(count);
  EXPECT_EQ(download(queue, reinterpret_cast<char*>(numbers.data()), address, 4 * count, &error), ONNXC_OK)
      << error.message;
  EXPECT_EQ(finish(queue, &error), ONNXC_OK) << error.message;
  return numbers;
}

onnxc_status DeviceTest::add(char* source, char* target, int64_t blocks, int64_t addend) {
  void* const buffers[] = {source, target};
  return launch(queue, {1, 40, {blocks, 1, 1}, {buffers, 2}, {&addend, 1}, nullptr, failure}, &error);
}

TEST_F(DeviceTest, RunsWorkInOrderAtOffsets) {
  char* a = put({1, 2, 3, 4, 5, 6, 7, 8});
  char* b = put({9, 9, 9, 9, 9, 9, 9, 9});
  ASSERT_OK(add(a + 4, b + 8, 1, 10));
  ASSERT_OK(copy(queue, b, b + 16, 4, &error));
  ASSERT_OK(clear(queue, b + 24, 4, &error));
  EXPECT_THAT(get(b, 8), ElementsAre(14, 9, 12, 13, 14, 15, 0, 9));
  EXPECT_THAT(get(failure, 1), ElementsAre(0));
}

TEST_F(DeviceTest, PassesTheFailureWord) {
  ASSERT_OK(add(put({1, -2, 3, 4}), memory(16), 1, 0));
  EXPECT_THAT(get(failure, 1), ElementsAre(41));
}

TEST_F(DeviceTest, LetsTheSourceOfAnUploadChangeAtOnce) {
  for (const int64_t count : {1, 200'000, 2'000'000}) {
    std::vector<char*> addresses;
    for (int32_t k = 0; k < 7; ++k) addresses.push_back(put(Numbers(count, k + 1)));
    for (int32_t k = 0; k < 7; ++k) EXPECT_TRUE(get(addresses[k], count) == Numbers(count, k + 1)) << count;
  }
}

TEST_F(DeviceTest, ReportsTooLittleMemory) {
  char* address = nullptr;
  EXPECT_EQ(allocate(context, int64_t{1} << 39, &address, &error), ONNXC_OUT_OF_MEMORY);
  EXPECT_THAT(error.message, HasSubstr("549755813888 bytes"));
  EXPECT_EQ(allocate(context, int64_t{1} << 60, &address, nullptr), ONNXC_OUT_OF_MEMORY);
}

TEST_F(DeviceTest, RefusesAWrongId) {
  for (const int64_t id : {int64_t{-1}, int64_t{1000}, int64_t{1} << 32}) {
    Context* other = nullptr;
    EXPECT_EQ(open(test_code(), id, &other, &error), ONNXC_INVALID_ARGUMENT);
    EXPECT_THAT(error.message, HasSubstr("device " + std::to_string(id)));
  }
}

TEST_F(DeviceTest, ServesSeveralThreads) {
  const auto work = [&](int64_t addend) {
    Queue* own = nullptr;
    ASSERT_EQ(create_queue(context, nullptr, &own, nullptr), ONNXC_OK);
    for (int round = 0; round < 50; ++round) {
      char* address = nullptr;
      ASSERT_EQ(allocate(context, 32, &address, nullptr), ONNXC_OK);
      void* const buffers[] = {address, address + 16};
      int32_t result = 0;
      clear(own, address, 16, nullptr);
      launch(own, {1, 1, {1, 1, 1}, {buffers, 2}, {&addend, 1}, nullptr, failure}, nullptr);
      download(own, reinterpret_cast<char*>(&result), address + 28, 4, nullptr);
      finish(own, nullptr);
      EXPECT_EQ(result, addend);
      release(context, address);
    }
    free_queue(own);
  };
  ASSERT_OK(finish(queue, &error));
  const std::jthread first(work, 1);
  const std::jthread second(work, 2);
}

}  // namespace onnxc::runtime::device
