#include "passes/pipeline/pass_manager.h"

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "compiler/ir/print.h"
#include "compiler/ir/verify.h"
#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "compiler/support/text.h"
#include "passes/pipeline/remarks.h"
#include "passes/pipeline/stages.h"

namespace onnxc::passes {
namespace {

std::string optional_names(const Pipeline& pipeline) {
  std::vector<std::string> names;
  for (const Pass& pass : pipeline) {
    const auto required = [&](const Pass& other) { return other.name == pass.name && other.required; };
    if (std::ranges::none_of(pipeline, required) && std::ranges::count(names, pass.name) == 0) {
      names.push_back(pass.name);
    }
  }
  return join(names, ", ", std::identity());
}

/// A stage whose last pass is disabled ends with the pass before.
Pipeline without(const Pipeline& pipeline, const std::vector<std::string>& disabled) {
  Pipeline enabled;
  for (const Pass& pass : pipeline) {
    if (std::ranges::count(disabled, pass.name) == 0) {
      enabled.push_back(pass);
    } else if (!enabled.empty() && enabled.back().ends == nullptr) {
      enabled.back().ends = pass.ends;
    }
  }
  return enabled;
}

void dump(const ir::Module& module, const std::string& folder, size_t number, const std::string& name) {
  if (folder.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", quote(folder), error.message());
  write_file(fmt::format("{}/{:02}-{}.ir", folder, number, name), ir::print(module));
}

int64_t count_nodes(const ir::Module& module) {
  int64_t count = 0;
  for (const ir::Function* function : module.functions()) {
    for (const auto& node : function->nodes()) count += node->as<ir::Constant>() == nullptr ? 1 : 0;
  }
  return count;
}

}  // namespace

void check_disabled_passes(const Pipeline& pipeline, const std::vector<std::string>& disabled) {
  for (const std::string& name : disabled) {
    const bool known = std::ranges::count(pipeline, name, &Pass::name) > 0;
    if (known && std::ranges::none_of(pipeline, [&](const Pass& pass) { return pass.name == name && pass.required; })) {
      continue;
    }
    throw UsageError(known ? fmt::format("the pass {} is required, and cannot be disabled", quote(name))
                           : fmt::format("there is no pass named {}", quote(name)),
                     "these passes can be disabled: " + optional_names(pipeline));
  }
}

std::vector<PassRecord> run_pipeline(const Pipeline& pipeline, ir::Module& module, const PassOptions& options) {
  check_disabled_passes(pipeline, options.disabled);
  const Pipeline enabled = without(pipeline, options.disabled);
  dump(module, options.dump_folder, 0, "input");
  std::vector<PassRecord> records;
  int64_t nodes = count_nodes(module);
  for (const Pass& pass : enabled) {
    if (options.on_start)
      options.on_start(pass.name, static_cast<int>(records.size()), static_cast<int>(enabled.size()));
    const auto describe = [&] { return "pass " + pass.name; };
    const auto start = std::chrono::steady_clock::now();
    const bool changed = with_context(describe, [&] { return pass.run(module); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    records.push_back({pass.name, elapsed.count(), changed, nodes, changed ? count_nodes(module) : nodes});
    nodes = records.back().nodes_after;
    attribute_remarks(module, pass.name);
    // First, since broken IR is the most worth reading.
    if (changed) dump(module, options.dump_folder, records.size(), pass.name);
    if (changed && options.verify) with_context(describe, [&] { ir::verify(module); });
    if (pass.ends != nullptr) verify_stage(*pass.ends, module);
  }
  if (!options.verify)
    with_context([] { return "after the passes (--dump-ir finds which)"; }, [&] { ir::verify(module); });
  return records;
}

}  // namespace onnxc::passes
