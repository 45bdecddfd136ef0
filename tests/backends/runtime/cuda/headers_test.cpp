#include <gtest/gtest.h>

#if __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

#include "backends/gpu/cuda/nvrtc.h"
#include "backends/runtime/device/cuda_api.h"
#include "tests/backends/runtime/same_abi.h"

namespace onnxc::runtime::cuda {
namespace {

TEST(CudaApi,
     AgreesWithTheHeader){ONNXC_CUDA_FUNCTIONS(ONNXC_EXPECT_SAME_ABI) ONNXC_CUDA_CONSTANTS(ONNXC_EXPECT_SAME_VALUE)}
#define EXPECT_SAME_PLACE(ours, theirs) EXPECT_EQ(offsetof(Ours, ours), offsetof(Theirs, theirs))

TEST(CudaApi, LaysOutKernelNodesAsTheHeader) {
  using Ours = KernelNode;
  using Theirs = CUDA_KERNEL_NODE_PARAMS_v2;
  EXPECT_EQ(sizeof(Ours), sizeof(Theirs));
  EXPECT_SAME_PLACE(blocks, gridDimX);
  EXPECT_SAME_PLACE(threads, blockDimX);
  EXPECT_SAME_PLACE(shared_bytes, sharedMemBytes);
  EXPECT_SAME_PLACE(arguments, kernelParams);
}

TEST(CudaApi, LaysOutCopyNodesAsTheHeader) {
  using Ours = CopyNode;
  using Theirs = CUDA_MEMCPY3D;
  EXPECT_EQ(sizeof(Ours), sizeof(Theirs));
  EXPECT_SAME_PLACE(source.memory, srcMemoryType);
  EXPECT_SAME_PLACE(source.host, srcHost);
  EXPECT_SAME_PLACE(source.device, srcDevice);
  EXPECT_SAME_PLACE(target.memory, dstMemoryType);
  EXPECT_SAME_PLACE(target.host, dstHost);
  EXPECT_SAME_PLACE(target.device, dstDevice);
  EXPECT_SAME_PLACE(bytes, WidthInBytes);
  EXPECT_SAME_PLACE(height, Height);
  EXPECT_SAME_PLACE(depth, Depth);
}

TEST(CudaApi, LaysOutFillNodesAsTheHeader) {
  using Ours = FillNode;
  using Theirs = CUDA_MEMSET_NODE_PARAMS;
  EXPECT_EQ(sizeof(Ours), sizeof(Theirs));
  EXPECT_SAME_PLACE(value, value);
  EXPECT_SAME_PLACE(element_bytes, elementSize);
  EXPECT_SAME_PLACE(elements, width);
  EXPECT_SAME_PLACE(height, height);
}

TEST(NvrtcApi, AgreesWithTheHeader) {
  using Api = backends::gpu::Nvrtc::Api;
  ONNXC_NVRTC_FUNCTIONS(ONNXC_EXPECT_SAME_ABI)
}

}  // namespace
}  // namespace onnxc::runtime::cuda
#else
TEST(CudaApi, AgreesWithTheHeader) { GTEST_SKIP() << "the CUDA toolkit's headers are not installed"; }
#endif
