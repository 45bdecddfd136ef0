#include <gmock/gmock.h>

#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/parse.h"
#include "compiler/ir/verify.h"
#include "passes/paging/batch_sequences.h"
#include "passes/paging/one_sequence.h"
#include "tests/common/rewrites.h"

namespace onnxc::passes {
namespace {

using namespace test;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Of a cache [1, positions] that grows, or has that much room.
Paging paging_of(int64_t room = 0) {
  return {.page_size = 2,
          .capacity = 8,
          .caches = {{.name = "past", .axis = 1, .shape = {1, room}}},
          .tokens = "x",
          .supplied = {{"positions", SuppliedInput::positions}},
          .batch_axes = {{"x", 0}}};
}

/// `body` makes %present.
std::unique_ptr<ir::Module> for_one_sequence(const std::string& body, int64_t room = 0) {
  std::unique_ptr<ir::Module> module =
      ir::parse(fmt::format("func @main(%x: f32[1, n], %positions: i64[1, n], %past: f32[1, {}]) {{\n{}\n"
                            "%y = reduce(%present) axes=[1]\nreturn %y, %present }}\n"
                            R"(entry @main inputs=["x", "positions", "past"] outputs=["y", "present"])",
                            room == 0 ? "p" : std::to_string(room), body));
  specialize_for_one_sequence(*module, paging_of(room));
  ir::verify(*module);
  return module;
}

TEST(OneSequence, AScatterAtTheNewPositionsBecomesAnAppend) {
  const auto module = for_one_sequence("%present = scatter(%past, %positions, %x)", 8);
  EXPECT_EQ(count_nodes(*module, "scatter"), 0);
  EXPECT_TRUE(all_close(interpreter::run(*module, std::vector{tensor("f32[1, 1]{4}"), tensor("f32[1, 2]{1, 2}")}),
                        {tensor("f32[1, 1]{7}"), tensor("f32[1, 3]{1, 2, 4}")}));
}

TEST(OneSequence, ARingBufferIsRefused) {
  EXPECT_THAT([] { for_one_sequence("%at = mod(%positions, i64{4})\n%present = scatter(%past, %at, %x)", 8); },
              ThrowsMessage<UserError>(HasSubstr("does not add one entry")));
}

TEST(BatchSequences, EachRowReadsAndWritesItsOwnPages) {
  const auto module = for_one_sequence("%present = concat(%past, %x) axis=1");
  EXPECT_EQ(batch_sequences(*module, paging_of()).size(), 3);
  ir::verify(*module);
  // The first row has 1 and 2 in page 2, and goes on in page 0. The second has 30 in page 1.
  const std::vector<Tensor> results =
      interpreter::run(*module, std::vector{tensor("f32[2, 1]{4, 50}"), tensor("f32[3, 1, 2, 1]{9, 9, 30, 9, 1, 2}"),
                                            tensor("i64[2, 2]{2, 0, 1, 1}"), tensor("i64[2, 1]{2, 1}")});
  EXPECT_TRUE(all_close(results[0], tensor("f32[2, 1]{7, 80}")));
  EXPECT_TRUE(all_close(results[1], tensor("f32[3, 1, 2, 1]{4, 9, 30, 50, 1, 2}")));
}

TEST(BatchSequences, ACacheThatMovesIsRefused) {
  const auto module = for_one_sequence("%present = concat(%x, %past) axis=1");
  EXPECT_THAT([&] { batch_sequences(*module, paging_of()); },
              ThrowsMessage<UserError>(HasSubstr("moves the old positions")));
}

}  // namespace
}  // namespace onnxc::passes
