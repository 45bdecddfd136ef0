#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <gmock/gmock.h>

#include "backends/gpu/open_api.h"
#include "backends/runtime/device/opencl_api.h"
#include "tests/backends/runtime/device_test.h"
#include "tests/backends/runtime/same_abi.h"

namespace onnxc::runtime::opencl {

TEST(OpenClApi, AgreesWithTheHeader) {
  ONNXC_OPENCL_FUNCTIONS(ONNXC_EXPECT_SAME_ABI)
  ONNXC_OPENCL_CONSTANTS(ONNXC_EXPECT_SAME_VALUE)
}

}  // namespace onnxc::runtime::opencl

namespace onnxc::runtime::device {

Code test_code() {
  static constexpr char source[] = R"(
    __kernel void add(__global char* in, long in_at, __global char* out, long out_at, __global char* scratch,
                      long scratch_at, __global char* failure, long failure_at, long addend, int first_failure) {
      const int x = ((__global int*)(in + in_at))[get_global_id(0)];
      ((__global int*)(out + out_at))[get_global_id(0)] = x + addend;
      if (x < 0) *(__global int*)(failure + failure_at) = first_failure + 1;
    })";
  static constexpr Image image{"source", {source, sizeof source - 1}};
  static constexpr KernelSymbol kernels[] = {{}, {"add", 4, 0}};
  return {{&image, 1}, {kernels, 2}};
}

namespace {

using testing::HasSubstr;

opencl::Api api() { return backends::gpu::open_api<opencl::Api>(opencl::library_name).value(); }

TEST_F(DeviceTest, BorrowsBuffersOfItsContext) {
  const auto native = static_cast<opencl::Context>(native_context(context));
  const opencl::Buffer buffer = api().clCreateBuffer(native, CL_MEM_READ_WRITE, 16, nullptr, nullptr);
  char* address = nullptr;
  char* again = nullptr;
  EXPECT_EQ(borrow(queue, buffer, 17, &address, &error), ONNXC_INVALID_ARGUMENT);
  ASSERT_OK(borrow(queue, buffer, 16, &address, &error));
  ASSERT_OK(borrow(queue, buffer, 8, &again, &error));
  EXPECT_TRUE(again == address);
  ASSERT_OK(add(put({1, 2, 3, 4}), address, 1, 1));
  EXPECT_THAT(get(address, 4), testing::ElementsAre(2, 3, 4, 5));
  forget_borrowed(queue);
  api().clReleaseMemObject(buffer);
}

TEST_F(DeviceTest, TakesOnlyAnOrderedQueueOfItsContext) {
  opencl::Device first = nullptr;
  opencl::for_each_device(api(), [&](opencl::Platform, opencl::Device device) { first = first ? first : device; });
  Context* other = nullptr;
  ASSERT_OK(open(test_code(), 0, &other, &error));
  const auto status_with = [&](Context* owner, uint64_t properties) {
    const auto stream =
        api().clCreateCommandQueue(static_cast<opencl::Context>(native_context(owner)), first, properties, nullptr);
    Queue* made = nullptr;
    const onnxc_status status = create_queue(context, stream, &made, &error);
    api().clReleaseCommandQueue(stream);
    if (status == ONNXC_OK) free_queue(made);
    return status;
  };
  EXPECT_EQ(status_with(context, 0), ONNXC_OK);
  EXPECT_EQ(status_with(context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE), ONNXC_INVALID_ARGUMENT);
  EXPECT_EQ(status_with(other, 0), ONNXC_INVALID_ARGUMENT);
  close(other);
}

TEST(OpenCl, GivesTheLogOfAFailedBuild) {
  const Image image{"source", {"__kernel void f() { no_such_name; }", 0}};
  Context* context = nullptr;
  onnxc_error error;
  EXPECT_EQ(open({{&image, 1}, {}}, 0, &context, &error), ONNXC_DEVICE_FAILED);
  EXPECT_THAT(error.message, HasSubstr("no_such_name"));
}

}  // namespace
}  // namespace onnxc::runtime::device
