#include "tests/backends/runtime/ptx/executor.h"

#include <gmock/gmock.h>

// The executor is what vouches for the kernels, so these plant each kind of fault beside the code that is right.

namespace onnxc::ptx {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<uint32_t>;

constexpr uint32_t threads = 64;

/// Runs `body` on a buffer that counts up. `t` is the thread, and `own` and `slot` are the addresses of its word in the
/// buffer and in shared memory.
Words run(const std::string& body, uint32_t blocks = 1) {
  Module module(R"(.version 8.0 .target sm_80 .address_size 64
    .extern .shared .align 16 .b8 tile[];
    .visible .entry test(.param .u64 buffer) {
      .reg .pred p; .reg .b16 h; .reg .b32 t, b, slot, x, y, r<4>; .reg .b64 start, own;
      ld.param.u64 start, [buffer]; mov.u32 t, %tid.x; mov.u32 b, %ctaid.x;
      mad.wide.u32 own, t, 4, start; mad.lo.u32 slot, t, 4, tile;)" +
                body + "}");
  Words words(threads);
  for (uint32_t k = 0; k < threads; ++k) words[k] = k;
  Memory memory;
  memory.add(std::as_writable_bytes(std::span(words)));
  module.launch("test", {{blocks, 1, 1}, {threads, 1, 1}, 1024}, std::array{reinterpret_cast<int64_t>(words.data())},
                memory);
  return words;
}

std::string fault_of(const std::string& body, uint32_t blocks = 1) {
  try {
    run(body, blocks);
    return "none";
  } catch (const Fault& fault) {
    return fault.what();
  }
}

/// What `instructions` leave in x.
uint32_t value_of(const std::string& instructions) { return run(instructions + "; st.global.u32 [own], x;")[0]; }

const std::string write_slot = "st.shared.u32 [slot], t;";
const std::string read_next_slot = "xor.b32 y, slot, 4; ld.shared.u32 x, [y]; st.global.u32 [own], x;";
const std::string barrier = "bar.sync 0;";

TEST(Executor, CatchesRacesInSharedMemory) {
  EXPECT_EQ(run(write_slot + barrier + read_next_slot)[6], 7);
  EXPECT_EQ(run(write_slot + "bar.warp.sync -1;" + read_next_slot)[6], 7);
  EXPECT_THAT(fault_of(write_slot + read_next_slot), HasSubstr("a race with a write by thread 1"));
  EXPECT_THAT(fault_of(write_slot + barrier + read_next_slot + write_slot),
              HasSubstr("a race with a read by thread 1"));
  EXPECT_THAT(fault_of(write_slot + "bar.warp.sync -1; ld.shared.u32 x, [tile+128];"), HasSubstr("a race"));
  EXPECT_EQ(fault_of("add.u32 y, t, tile; st.shared.u8 [y], t;"), "none");
}

TEST(Executor, CatchesRacesBetweenBlocks) {
  EXPECT_THAT(fault_of("st.global.u32 [own], b;", 2), HasSubstr("of another block"));
  // The first thread of each block writes a part and counts. The last to come adds the parts up.
  const auto sum = [](const std::string& release, const std::string& acquire) {
    return "setp.ne.u32 p, t, 0; @p ret; mad.wide.u32 own, b, 4, start; st.global.u32 [own+4], 20;" + release +
           "atom.global.inc.u32 x, [start], 1; setp.ne.u32 p, x, 1; @p ret;" + acquire +
           "ld.global.u32 x, [start+4]; ld.global.u32 y, [start+8]; add.u32 x, x, y; st.global.u32 [start+12], x;";
  };
  const Words words = run(sum("membar.gl;", "membar.gl;"), 2);
  EXPECT_THAT(Words(words.begin(), words.begin() + 4), ElementsAre(0, 20, 20, 40));
  EXPECT_THAT(fault_of(sum("", "membar.gl;"), 2), HasSubstr("of another block"));
  EXPECT_THAT(fault_of(sum("membar.gl;", ""), 2), HasSubstr("of another block"));
  EXPECT_THAT(fault_of("st.global.u32 [own], t; bar.sync 0; ld.global.nc.u32 x, [start];"), HasSubstr("a race"));
}

TEST(Executor, CatchesAMissingWait) {
  const std::string copies = R"(cp.async.ca.shared.global [slot], [own], 4; cp.async.commit_group;
                                cp.async.ca.shared.global [slot+256], [own], 4, 0; cp.async.commit_group;)";
  const std::string read_second = "ld.shared.u32 x, [slot+256]; st.global.u32 [own], x;";
  EXPECT_EQ(run(copies + "cp.async.wait_group 1;" + barrier + read_next_slot)[6], 7);
  EXPECT_EQ(run(copies + "cp.async.wait_group 0;" + read_second)[6], 0);
  EXPECT_THAT(fault_of(copies + barrier + read_next_slot), HasSubstr("a missing wait"));
  EXPECT_THAT(fault_of(copies + "cp.async.wait_group 1;" + read_second), HasSubstr("a missing wait"));
  EXPECT_THAT(fault_of(copies + barrier + "cp.async.wait_all;" + read_next_slot), HasSubstr("a race"));
}

TEST(Executor, CatchesBadAddresses) {
  EXPECT_THAT(fault_of("ld.global.u32 x, [own+4];"),
              HasSubstr("thread 63, `ld.global.u32 x, [own+4]`: an address out of bounds"));
  EXPECT_THAT(fault_of("st.global.u32 [own+-4], t;"), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_of("ld.shared.u32 x, [slot+772];"), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_of("cp.async.ca.shared.global [slot], [own+4], 4;"), HasSubstr("out of bounds"));
  EXPECT_EQ(fault_of("setp.eq.u32 p, t, 63; cp.async.ca.shared.global [slot], [own+4], 4, p;"), "none");
  EXPECT_THAT(fault_of("ld.shared.v2.u32 {x, y}, [slot];"), HasSubstr("misaligned"));
}

TEST(Executor, CatchesDivergentBarriers) {
  const auto skipped_by = [](const std::string& first, const std::string& body) {
    return "setp.lt.u32 p, t, " + first + "; @p bra end;" + body + "end:";
  };
  EXPECT_EQ(fault_of(skipped_by("5", write_slot) + barrier), "none");
  EXPECT_THAT(fault_of(skipped_by("5", barrier)), HasSubstr("divergent"));
  EXPECT_THAT(fault_of(skipped_by("32", barrier)), HasSubstr("divergent"));
  EXPECT_THAT(fault_of(skipped_by("5", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {x}, [tile];")),
              HasSubstr("divergent"));
  EXPECT_THAT(fault_of(skipped_by("5", "shfl.sync.bfly.b32 x, t, 1, 31, -1;")), HasSubstr("takes no part"));
}

TEST(Executor, RefusesWhatItDoesNotKnow) {
  EXPECT_THAT(fault_of("sad.u32 x, t, t, t;"), HasSubstr("unknown instruction: sad.u32"));
  EXPECT_THAT(fault_of("add.sat.s32 x, t, t;"), HasSubstr("unknown instruction: add.sat.s32"));
  EXPECT_THAT(fault_of("mov.u32 x, %clock;"), HasSubstr("unknown register"));
}

TEST(Executor, PoisonsFreshMemory) { EXPECT_EQ(value_of("ld.shared.u32 x, [slot]"), 0xFFFFFFFF); }

TEST(Executor, RoundsAsTheIsaSays) {
  // 65,520 is halfway to the first float16 that overflows, and 2^-25 halfway to the least subnormal.
  EXPECT_EQ(value_of("cvt.rn.f16x2.f32 x, 0f477FF000, 0f477FEFFF"), 0x7C007BFF);
  EXPECT_EQ(value_of("cvt.rn.f16x2.f32 x, 0fB3000000, 0f33000001"), 0x80000001);
  EXPECT_EQ(value_of("cvt.rn.bf16x2.f32 x, 0f3F808000, 0f3F818000"), 0x3F803F82);
  EXPECT_EQ(value_of("mov.b16 h, 0x83FF; cvt.f32.f16 x, h"), 0xB87FC000);
  EXPECT_EQ(value_of("fma.rn.f16x2 x, 0x40003C00, 0x42004400, 0x3C00BC00"), 0x47004200);
  EXPECT_EQ(value_of("add.rp.f32 x, 0f3F800000, 0f00800000"), 0x3F800001);
  EXPECT_EQ(value_of("cvt.rni.s32.f32 x, 0f40200000"), 2);
  EXPECT_EQ(value_of("cvt.rzi.s32.f32 x, 0f7F800000"), 0x7FFFFFFF);
  EXPECT_EQ(value_of("ex2.approx.ftz.f32 x, 0fC3020000"), 0);
  EXPECT_EQ(value_of("prmt.b32 x, 0x33221100, 0x87665544, 0xF741"), 0xFF874411);
  EXPECT_EQ(value_of("bfe.s32 x, 0xA50, 8, 4"), -6U);
}

TEST(Executor, LaysOutFragmentsAsTheIsaDrawsThem) {
  // Shared memory holds an 8 × 8 matrix of 16-bit elements that count up by rows. Lane 6 has row 1, columns 4 and 5.
  const auto loaded = [](const std::string& order) {
    return run(
        "mad.lo.u32 x, t, 0x20002, 0x10000; st.shared.u32 [slot], x; bar.sync 0; mad.lo.u32 y, t, 16, tile;"
        "ldmatrix.sync.aligned.m8n8.x1" +
        order + ".shared.b16 {x}, [y]; st.global.u32 [own], x;")[6];
  };
  EXPECT_EQ(loaded(""), 13 << 16 | 12);
  EXPECT_EQ(loaded(".trans"), 41 << 16 | 33);
  // The second byte of a3 in lane 6 is A[9][25], and that of b1 in lane 14 is B[25][3]. D[9][3] is d3 of lane 5.
  Words expected(threads, 1);
  expected[5] = 1 - 2 * 200;
  EXPECT_EQ(run(R"(setp.eq.u32 p, t, 6; selp.b32 x, 0xFE00, 0, p; setp.eq.u32 p, t, 14; selp.b32 y, 0xC800, 0, p;
                   mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {r0, r1, r2, r3}, {0, 0, 0, x}, {0, y}, {1, 1, 1, 1};
                   st.global.u32 [own], r3;)"),
            expected);
}

}  // namespace
}  // namespace onnxc::ptx
