#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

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
          {"CPU", cpu::cpu_lowering(cpu::describe_cpu("", "native"))},
          {"GPU", gpu::gpu_lowering({})}};
}

struct Row {
  std::string name;
  std::string stage;
  std::string targets;
  bool required = false;
};

/// A row for each pass, where it first runs.
std::vector<Row> rows_of_passes() {
  std::vector<Row> rows;
  for (const auto& [targets, pipeline] : pipelines()) {
    for (auto pass = pipeline.begin(); pass != pipeline.end(); ++pass) {
      const auto last = std::find_if(pass, pipeline.end(), [](const auto& later) { return later.ends != nullptr; });
      const auto known = std::ranges::find(rows, pass->name, &Row::name);
      if (last == pipeline.end()) {
        ADD_FAILURE() << pass->name << " is in no stage";
      } else if (known == rows.end()) {
        rows.push_back({pass->name, std::string(last->ends->name), targets, pass->required});
      } else if (known->targets != targets) {
        known->targets = "All";
      }
    }
  }
  return rows;
}

/// The last cell of the row of a pass, which is the one that people write.
std::string description_in(const std::string& page, const std::string& name) {
  const size_t start = page.find("\n| `" + name + "` |");
  if (start == page.npos) return "";
  const std::string row = page.substr(start, page.find(" |\n", start + 1) - start);
  return row.substr(row.rfind("| ") + 2);
}

TEST(Pipelines, ThePageOfPassesIsCurrent) {
  const std::string page = test::read_page(ONNXC_PASSES_PAGE);
  std::string table = "| --- | --- | --- | --- |\n";
  for (const Row& row : rows_of_passes()) {
    const std::string description = description_in(page, row.name);
    EXPECT_NE(description, "") << row.name << " is not described";
    table += fmt::format("| `{}` | {}{} | {} | {} |\n", row.name, row.stage, row.required ? ", required" : "",
                         row.targets, description);
  }
  test::expect_page_ends_with(ONNXC_PASSES_PAGE, "| Pass | Stage | Targets | What it does |\n", table);
}

}  // namespace
}  // namespace onnxc::backends
