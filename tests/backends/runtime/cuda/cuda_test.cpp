#include <gmock/gmock.h>

#include <deque>
#include <numeric>

#include "backends/gpu/open_api.h"
#include "backends/runtime/device/cuda_api.h"
#include "tests/backends/runtime/device_test.h"
#include "tests/backends/runtime/mock/libcuda.h"

namespace onnxc::runtime::device {

Code test_code() {
  static constexpr const char* add = R"(
    .target sm_80
    .entry add(.param .u64 in, .param .u64 out, .param .u64 scratch, .param .u64 failure, .param .u64 addend,
               .param .u32 first_failure, .param .u64 changes) {
      .reg .b64 from, to, word, term, table, change, place;
      .reg .b32 block, x;
      .reg .pred p;
      ld.param.u64 from, [in]; ld.param.u64 to, [out]; ld.param.u64 word, [failure]; ld.param.u64 term, [addend];
      ld.param.u64 table, [changes];
      mov.u32 block, %ctaid.x;
      setp.eq.u64 p, table, 0; @p bra start;
      ld.global.u32 x, [table]; setp.ge.u32 p, block, x; @p ret;
      ld.global.u64 change, [table+8]; add.u64 from, from, change;
      ld.global.u64 change, [table+16]; add.u64 to, to, change;
      ld.global.u64 change, [table+32]; add.u64 word, word, change;
      ld.global.u64 change, [table+40]; add.u64 term, term, change;
    start:
      mad.lo.u32 x, block, 4, %tid.x; mul.wide.u32 place, x, 4; add.u64 from, from, place; add.u64 to, to, place;
      ld.global.u32 x, [from]; setp.lt.s32 p, x, 0; add.u64 term, term, x; st.global.u32 [to], term;
      ld.param.u32 x, [first_failure]; add.u32 x, x, 1; @p atom.global.cas.b32 x, [word], 0, x;
    })";
  static constexpr Image images[] = {{"compute_80", {".target sm_80", 0}}, {"compute_80", {add, 0}}};
  static constexpr KernelSymbol kernels[] = {{}, {"add", 4, 50 << 10}};
  return {{images, 2}, {kernels, 2}};
}

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// How often a function is called from its making on.
struct Calls {
  const char* name;
  int64_t before = mock_cuda_count(name);
  int64_t operator()() const { return mock_cuda_count(name) - before; }
};

std::string image_loaded(int64_t device, const std::vector<const char*>& architectures) {
  std::vector<Image> images;
  std::vector<Calls> loads;
  std::deque<std::string> texts;
  for (const char* name : architectures) {
    const char* text = texts.emplace_back(std::string("//") + name).c_str();
    images.push_back({name, {text, 0}});
    loads.push_back({text});
  }
  Context* context = nullptr;
  onnxc_error error;
  if (open({{images.data(), images.size()}, {}}, device, &context, &error) != ONNXC_OK) return error.message;
  close(context);
  std::string loaded;
  for (const Calls& load : loads) loaded += load() > 0 ? load.name + 2 : "";
  return loaded;
}

TEST(Cuda, ChoosesTheBestImage) {
  EXPECT_EQ(image_loaded(2, {"sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "compute_75"}), "sm_86");
  EXPECT_EQ(image_loaded(2, {"sm_80", "sm_90", "compute_80"}), "sm_80");
  EXPECT_EQ(image_loaded(1, {"sm_80", "sm_100", "compute_80"}), "compute_80");
  EXPECT_THAT(image_loaded(2, {"sm_90", "compute_90"}), HasSubstr("arch=sm_86"));
  EXPECT_EQ(mock_cuda_count("live"), 0);
}

TEST(Cuda, GivesAJetsonOnlyItsOwnCubin) {
  EXPECT_EQ(image_loaded(3, {"sm_80", "sm_86", "compute_80"}), "compute_80");
  EXPECT_EQ(image_loaded(3, {"sm_80", "sm_87", "compute_80"}), "sm_87");
}

TEST(Cuda, FallsBackToThePtxIfACubinDoesNotLoad) {
  alignas(8) static constexpr char cubin[] = "\177ELF";
  const Code code = test_code();
  // The first part of sm_86 loads and the second does not. That of sm_80 loads, and does not give the kernel.
  const Image images[] = {
      {"sm_86", code.images[0].bytes}, {"sm_86", {cubin, 4}}, {"sm_80", code.images[0].bytes}, code.images[1]};
  Context* context = nullptr;
  onnxc_error error;
  ASSERT_OK(open({{images, 4}, code.kernels}, 2, &context, &error));
  EXPECT_EQ(mock_cuda_count("live"), 2);
  close(context);
  EXPECT_EQ(open({{images, 2}, code.kernels}, 2, &context, &error), ONNXC_DEVICE_FAILED);
  EXPECT_THAT(error.message, HasSubstr("error 209"));
  EXPECT_EQ(mock_cuda_count("live"), 0);
}

TEST_F(DeviceTest, ReportsAKernelsFault) {
  char* numbers = put({1, 2, 3, 4});
  ASSERT_OK(add(numbers, numbers, 2, 0));
  EXPECT_EQ(finish(queue, &error), ONNXC_DEVICE_FAILED);
  EXPECT_THAT(error.message, HasSubstr("out of bounds"));
}

/// Launches `add` three times on numbers that count up.
class Graphs : public DeviceTest {
 protected:
  static constexpr int64_t count = 4096;

  void SetUp() override {
    DeviceTest::SetUp();
    Numbers numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    in = put(numbers);
    out = memory(4 * count);
    ASSERT_OK(finish(queue, &error));
  }

  /// The middle launch alone has these values. Checks all that it writes, and the number after.
  void run(int64_t blocks, int32_t addend, int32_t skipped = 0) {
    clear(queue, out, 4 * count, &error);
    add(in, out, 1, 0);
    add(in + 4 * skipped, out + 16, blocks, addend);
    add(out, out, 1, 1);
    Numbers expected(count);
    std::iota(expected.begin(), expected.begin() + 4, 1);
    std::iota(expected.begin() + 4, expected.begin() + 4 + 4 * blocks, skipped + addend);
    EXPECT_TRUE(get(out, count) == expected) << blocks << " blocks, " << addend << ", " << skipped;
  }

  char* in = nullptr;
  char* out = nullptr;
  const Calls launches{"cuLaunchKernel"};
  const Calls graphs{"cuGraphInstantiateWithFlags"};
  const Calls replays{"cuGraphLaunch"};
};

TEST_F(Graphs, ServeTheSameWorkFromTheSecondTime) {
  const int64_t objects = mock_cuda_count("live");
  for (int k = 0; k < 10; ++k) run(2, 5);
  EXPECT_THAT((std::array{launches(), graphs(), replays()}), ElementsAre(3, 1, 9));
  EXPECT_EQ(mock_cuda_count("live"), objects + 1) << "a fixed graph needs no table";
  EXPECT_EQ(mock_cuda_count("depth"), 0);
}

TEST_F(Graphs, ServeChangingGridsScalarsAndAddresses) {
  const Calls waits{"cuStreamSynchronize"};
  for (int k = 0; k < 100; ++k) run(1 + k, 3 * k, k % 7 + k);
  EXPECT_THAT((std::array{launches(), graphs(), replays(), waits()}), ElementsAre(3, 1, 99, 100));
}

TEST_F(Graphs, BecomeFixedAgainWhenTheValuesSettle) {
  run(1, 1);
  for (int k = 0; k < 20; ++k) run(2, 2);
  const Calls blocks{"blocks"};
  run(2, 2);
  EXPECT_EQ(blocks(), 4);
  run(3, 3);
  run(2, 2);
  EXPECT_EQ(graphs(), 2);
}

TEST_F(Graphs, DoubleAsAGridGrowsAndStayForTheNextSequence) {
  for (int sequence = 0; sequence < 2; ++sequence) {
    for (int blocks = 1; blocks < 1000; blocks += 37) run(blocks, blocks);
    EXPECT_THAT((std::array{launches(), graphs()}), ElementsAre(3, 4));
  }
}

TEST_F(Graphs, AreFewWhenNoListSettles) {
  for (int k = 0; k < 800; ++k) {
    for (int launch = 0; launch < 3 + k / 2 % 40; ++launch) add(in, out, 1, k);
    ASSERT_OK(finish(queue, &error));
  }
  EXPECT_LE(graphs(), 16 + 800 / 16);
  EXPECT_LE(mock_cuda_count("live"), 32);
  run(1, 1);
}

TEST_F(Graphs, HoldBackOnlyWorkThatStartsLikeEarlierWork) {
  run(1, 1);
  clear(queue, out, 4 * count, &error);
  add(in, out, 1, 0);
  EXPECT_EQ(launches(), 3);
  copy(queue, out + 16, out, 16, &error);
  EXPECT_EQ(launches(), 4);
  add(out + 16, out + 16, 1, 7);
  EXPECT_EQ(launches(), 5);
  EXPECT_THAT(get(out + 12, 2), ElementsAre(3, 7));
}

TEST_F(Graphs, DoNotOverwriteATableThatIsNotUploadedYet) {
  constexpr int32_t trips = 3 * 4096;
  clear(queue, out, 16, &error);
  ASSERT_OK(finish(queue, &error));
  for (int32_t trip = 0; trip < trips; ++trip) ASSERT_OK(add(out, out, 1, trip));
  EXPECT_THAT(get(out, 1), ElementsAre(trips * (trips - 1) / 2));
  EXPECT_EQ(replays(), 2);
}

TEST_F(DeviceTest, FetchesSeveralResultsWithOneWait) {
  const Numbers large(1 << 19, 5);
  const std::array sources{put({1, 2}), put(large), put({3})};
  ASSERT_OK(finish(queue, &error));
  std::array results{Numbers(2), Numbers(large.size()), Numbers(1)};
  const Calls waits{"cuStreamSynchronize"};
  for (size_t k = 0; k < results.size(); ++k) {
    ASSERT_OK(download(queue, reinterpret_cast<char*>(results[k].data()), sources[k], 4 * results[k].size(), &error));
  }
  for (int k = 0; k < 2; ++k) ASSERT_OK(finish(queue, &error));
  EXPECT_EQ(waits(), 1);
  EXPECT_TRUE((results == std::array{Numbers{1, 2}, large, Numbers{3}}));
}

TEST_F(DeviceTest, RefusesTooManyBlocks) { EXPECT_EQ(add(failure, failure, int64_t{1} << 31, 0), ONNXC_UNSUPPORTED); }

TEST_F(DeviceTest, BorrowsOnlyMemoryAndStreamsOfItsDevice) {
  const cuda::Api api = backends::gpu::open_api<cuda::Api>(cuda::library_name).value();
  Context* other = nullptr;
  char* foreign = nullptr;
  char* address = nullptr;
  ASSERT_OK(open(test_code(), 1, &other, &error));
  ASSERT_OK(allocate(other, 16, &foreign, &error));
  EXPECT_EQ(borrow(queue, foreign, 16, &address, &error), ONNXC_INVALID_ARGUMENT);
  EXPECT_EQ(borrow(queue, &error, 16, &address, &error), ONNXC_INVALID_ARGUMENT);
  EXPECT_EQ(borrow(queue, failure, 5, &address, &error), ONNXC_INVALID_ARGUMENT);
  ASSERT_OK(borrow(queue, failure, 4, &address, &error));

  cuda::Stream stream = nullptr;
  cuda::Context popped = nullptr;
  Queue* made = nullptr;
  api.cuCtxPushCurrent_v2(static_cast<cuda::Context>(native_context(other)));
  api.cuStreamCreate(&stream, 0);
  EXPECT_EQ(create_queue(context, stream, &made, &error), ONNXC_INVALID_ARGUMENT);
  ASSERT_OK(create_queue(other, stream, &made, &error));
  ASSERT_OK(clear(made, foreign, 16, &error));
  free_queue(made);
  api.cuStreamDestroy_v2(stream);
  api.cuCtxPopCurrent_v2(&popped);
  EXPECT_EQ(popped, native_context(other));
  release(other, foreign);
  close(other);
}

/// Three runs, of which the last two are graphs. Returns the last result, or -1 after an error.
int32_t load_run_and_free() {
  Context* context = nullptr;
  Queue* queue = nullptr;
  char* address = nullptr;
  int32_t numbers[4] = {};
  auto* host = reinterpret_cast<char*>(numbers);
  bool ok = open(test_code(), 0, &context, nullptr) == ONNXC_OK &&
            create_queue(context, nullptr, &queue, nullptr) == ONNXC_OK &&
            allocate(context, 16, &address, nullptr) == ONNXC_OK;
  void* const buffers[] = {address, address};
  for (int run = 0; run < 3 && ok; ++run) {
    const int64_t addend = run;
    ok = upload(queue, address, host, 16, nullptr) == ONNXC_OK &&
         launch(queue, {1, 1, {1, 1, 1}, {buffers, 2}, {&addend, 1}}, nullptr) == ONNXC_OK &&
         download(queue, host, address, 16, nullptr) == ONNXC_OK && finish(queue, nullptr) == ONNXC_OK;
  }
  if (queue != nullptr) free_queue(queue);
  if (address != nullptr) release(context, address);
  if (context != nullptr) close(context);
  return ok ? numbers[0] : -1;
}

TEST(Cuda, LeaksNothingWhicheverCallFails) {
  int errors = 0;
  for (int nth = 1; nth <= 50; ++nth) {
    mock_cuda_fail(nth);
    const int32_t result = load_run_and_free();
    EXPECT_THAT(result, testing::AnyOf(-1, 3)) << nth;
    errors += result == -1 ? 1 : 0;
    ASSERT_EQ(mock_cuda_count("live") + mock_cuda_count("depth"), 0) << nth;
  }
  mock_cuda_fail(0);
  EXPECT_GE(errors, 15);
  EXPECT_EQ(load_run_and_free(), 3);
}

}  // namespace
}  // namespace onnxc::runtime::device
