#include <fmt/core.h>
#include <gtest/gtest.h>

#include "backends/cpu/passes/pipeline.h"
#include "backends/gpu/passes/pipeline.h"
#include "passes/pipeline/stages.h"
#include "passes/precision/precision.h"
#include "tests/common/generated_page.h"

namespace onnxc::backends {
namespace {

std::vector<std::pair<std::string, passes::Pipeline>> pipelines() {
  return {{"All", passes::portable_passes()},
          {"All", passes::precision_passes({.weight_bits = 8}, {})},
          {"CPU", cpu::cpu_lowering({})},
          {"GPU", gpu::gpu_lowering({})}};
}

TEST(Pipelines, ThePageOfPassesIsCurrent) {
  const std::string heading = "| Targets | Stage | Passes |\n";
  std::string table = "| --- | --- | --- |\n";
  for (const auto& [targets, pipeline] : pipelines()) {
    std::string names;
    for (const passes::Pass& pass : pipeline) {
      names += fmt::format("{}`{}`", names.empty() ? "" : ", ", pass.name);
      if (pass.ends != nullptr)
        table += fmt::format("| {} | {} | {} |\n", targets, pass.ends->name, std::exchange(names, ""));
    }
    EXPECT_EQ(names, "") << "these passes are in no stage";
  }
  test::expect_page_ends_with(ONNXC_PASSES_PAGE, heading, table);
}

TEST(Pipelines, EveryPassIsDescribed) {
  const std::string page = test::read_page(ONNXC_PASSES_PAGE);
  for (const auto& [targets, pipeline] : pipelines()) {
    for (const passes::Pass& pass : pipeline)
      EXPECT_TRUE(page.find("\n| `" + pass.name + "` |") != page.npos) << pass.name;
  }
}

}  // namespace
}  // namespace onnxc::backends
