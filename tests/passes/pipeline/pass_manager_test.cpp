#include "passes/pipeline/pass_manager.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <set>

#include "compiler/ir/parse.h"
#include "compiler/support/error.h"
#include "compiler/support/temporary_folder.h"

namespace onnxc::passes {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Pipeline pipeline{{"idle", [](ir::Module&) { return false; }},
                        {"busy", [](ir::Module&) { return true; }},
                        {"vital", [](ir::Module&) { return true; }, true}};

std::unique_ptr<ir::Module> identity() { return ir::parse("func @main(%x: f32[2]) { return %x }"); }

TEST(PassManager, SkipsDisabledPassesAndReportsProgress) {
  std::vector<std::string> started;
  const auto note = [&](const std::string& name, int position, int total) {
    started.push_back(fmt::format("{} {}/{}", name, position, total));
  };
  const auto records = run_pipeline(pipeline, *identity(), {.disabled = {"busy"}, .on_start = note});
  EXPECT_THAT(started, ElementsAre("idle 0/2", "vital 1/2"));
  ASSERT_EQ(records.size(), 2);
  EXPECT_FALSE(records[0].changed);
  EXPECT_TRUE(records[1].changed);
}

TEST(PassManager, RefusesToDisableUnknownAndRequiredPasses) {
  EXPECT_THAT([] { check_disabled_passes(pipeline, {"vital"}); }, ThrowsMessage<UsageError>(HasSubstr("required")));
  EXPECT_THAT([] { check_disabled_passes(pipeline, {"bussy"}); },
              testing::Throws<UsageError>(testing::Property(&Error::hint, testing::EndsWith(": idle, busy"))));
}

TEST(PassManager, DumpsAfterEachChange) {
  const TemporaryFolder folder;
  const std::string dumps = folder.path() + "/new/ir";
  run_pipeline(pipeline, *identity(), {.dump_folder = dumps});
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(dumps)) names.insert(entry.path().filename());
  EXPECT_THAT(names, ElementsAre("00-input.ir", "02-busy.ir", "03-vital.ir"));
}

TEST(PassManager, NamesThePassThatBreaksTheModule) {
  const auto drop_results = [](ir::Module& module) {
    module.entry->set_results({});
    return true;
  };
  EXPECT_THAT([&] { run_pipeline({{"careless", drop_results}}, *identity()); },
              ThrowsMessage<InternalError>(HasSubstr("pass careless: ")));
}

}  // namespace
}  // namespace onnxc::passes
