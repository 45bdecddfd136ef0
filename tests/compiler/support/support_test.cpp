#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <filesystem>

#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/narrow_float.h"
#include "compiler/support/output_file.h"
#include "compiler/support/parallel.h"
#include "compiler/support/temporary_folder.h"
#include "compiler/support/tensor.h"
#include "compiler/support/text.h"

namespace onnxc {
namespace {

using enum ElementType;

double rounded(ElementType type, double value) { return Scalar::from_double(type, value).as_double(); }

TEST(NarrowFloat, EveryValueRoundTripsAndHalfwayGoesToEven) {
  for (const ElementType type : {f16, bf16, f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f4e2m1}) {
    for (uint32_t bits = 0; bits < 1U << bit_width(type); ++bits) {
      const double value = decode_narrow_float(type, bits);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_narrow_float(type, value), bits) << long_name(type);
      if (bits >= narrow_float_format(type).largest()) continue;
      const double halfway = (value + decode_narrow_float(type, bits + 1)) / 2;
      ASSERT_EQ(encode_narrow_float(type, halfway), bits + bits % 2) << long_name(type);
    }
  }
}

// The limits are those in ONNX's pages on its float8 and float4 types.
TEST(NarrowFloat, Limits) {
  EXPECT_EQ(rounded(f16, 65519), 65504);
  EXPECT_EQ(rounded(f16, 65520), INFINITY);
  EXPECT_EQ(decode_narrow_float(f16, 1), 0x1p-24);
  EXPECT_EQ(Scalar::highest(f8e4m3fn).as_double(), 448);
  EXPECT_EQ(Scalar::highest(f8e4m3fnuz).as_double(), 240);
  EXPECT_EQ(Scalar::highest(f8e5m2fnuz).as_double(), 57344);
  EXPECT_TRUE(std::isnan(rounded(f8e4m3fn, 1000)));
  EXPECT_EQ(rounded(f4e2m1, -1000), -6);
  EXPECT_EQ(decode_narrow_float(f8e8m0, 128), 2);
}

TEST(Scalar, Casts) {
  EXPECT_EQ(Scalar::from_int(i8, 200).as_int(), -56);
  EXPECT_EQ(Scalar::from_int(i4, -1).cast(u8).as_int(), 255);
  EXPECT_EQ(Scalar::from_double(f32, -2.9).cast(i32).as_int(), -2);
  EXPECT_EQ(Scalar::from_double(f32, 0.25).cast(boolean).as_int(), 1);
  EXPECT_EQ(Scalar::highest(u64).cast(f64).as_double(), 0x1p64);
  EXPECT_EQ(Scalar::lowest(i2).as_int(), -2);
  // Through a double, this would round to halfway and then down.
  EXPECT_EQ(Scalar::from_int(f32, (int64_t{1} << 60) + (int64_t{1} << 36) + 1).as_double(), 0x1p60 + 0x1p37);
}

TEST(Tensor, PacksLowestBitsFirst) {
  const Tensor tensor = Tensor::from_ints(i4, {3}, std::array<int64_t, 3>{1, -1, -8});
  EXPECT_THAT(tensor.bytes(), testing::ElementsAre(std::byte{0xF1}, std::byte{0x08}));
  EXPECT_THAT(tensor.to_ints(), testing::ElementsAre(1, -1, -8));
  EXPECT_NE(tensor, tensor.reshaped({1, 3}));
}

TEST(Tensor, RefusesImpossibleSizes) {
  constexpr int64_t huge = int64_t{1} << 40;
  EXPECT_THROW(Tensor::zeros(f32, {2, -1}), UserError);
  EXPECT_THROW(Tensor::zeros(f32, {huge, huge}), UserError);
  EXPECT_EQ(Tensor::zeros(f32, {huge, huge, 0}).size(), 0);
}

TEST(Text, QuotesWhatCouldDoHarm) {
  EXPECT_EQ(quote("a\"b\\c\n\x1b"), R"("a\"b\\c\x0a\x1b")");
  EXPECT_EQ(quote("é\xff\xc2\x9b"), R"("é\xff\xc2\x9b")");
}

TEST(Text, Amounts) {
  EXPECT_EQ(counted(1, "node"), "1 node");
  EXPECT_EQ(counted(0, "node"), "0 nodes");
  EXPECT_EQ(human_bytes(812), "812 B");
  EXPECT_EQ(human_bytes(3'400'000), "3.4 MB");
}

std::string contents(const std::string& path) {
  const MappedFile file(path);
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

TEST(OutputFile, AppearsWholeOrNotAtAll) {
  const TemporaryFolder folder;
  write_file(folder / "out", "old");
  {
    OutputFile abandoned(folder / "out");
    abandoned.append("half");
  }
  EXPECT_EQ(contents(folder / "out"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  write_file(folder / "out", "");
  EXPECT_EQ(contents(folder / "out"), "");
  EXPECT_THAT([&] { write_file(folder / "missing/out", "x"); },
              testing::ThrowsMessage<UserError>(testing::HasSubstr("missing/out")));
  EXPECT_THROW(contents(folder.path()), UserError);
}

TEST(ParallelFor, RunsEachIndexOnceAndThrowsTheFirstFailure) {
  std::atomic<int64_t> sum = 0;
  parallel_for(1000, 4, [&](int64_t i) { sum += i; });
  EXPECT_EQ(sum, 499500);
  const auto fail_from_seven = [](int64_t i) {
    if (i >= 7) fail("at {}", i);
  };
  EXPECT_THAT([&] { parallel_for(100, 4, fail_from_seven); }, testing::ThrowsMessage<UserError>("at 7"));
}

}  // namespace
}  // namespace onnxc
