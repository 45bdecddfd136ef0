#include <algorithm>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "passes/prune/skip_padding.h"
#include "tools/cli/compile_flags.h"
#include "tools/cli/display.h"
#include "tools/cli/explain.h"
#include "tools/cli/progress.h"
#include "tools/driver/build.h"

namespace onnxc::cli {
namespace {

constexpr int64_t blocks_shown = 6;
constexpr size_t names_shown = 3;

struct Arguments {
  std::string model;
  CompileFlags flags;
};

void add_blocks(const std::vector<frontend::Block>& blocks, const driver::Job& job, Table& rows) {
  if (blocks.empty()) rows.push_back({"blocks", job.compile.outline ? "none that repeat" : "not looked for"});
  const int64_t shown = job.verbose ? std::ssize(blocks) : std::min(blocks_shown, std::ssize(blocks));
  for (int64_t index = 0; index < shown; ++index) {
    const frontend::Block& block = blocks[index];
    rows.push_back({index == 0 ? "blocks" : "",
                    fmt::format("{} × {}, compiled once: {}{}", block.calls, counted(block.nodes, "node"),
                                printable(block.name), block.nested ? ", inside another block" : "")});
  }
  if (shown < std::ssize(blocks)) rows.push_back({"", fmt::format("and {} more", std::ssize(blocks) - shown)});
}

void add_padding(const std::vector<ir::Remark>& remarks, Table& rows) {
  for (const ir::Remark& remark : remarks) {
    if (remark.pass == passes::skip_padding_name && remark.kind == ir::Remark::Kind::applied)
      rows.push_back({"padding", remark.message});
  }
}

/// With `verbose`, a row for each node.
void add_placement(const driver::Report& report, bool verbose, Table& rows) {
  const std::vector<backends::Placement>& placements = report.artifact->placements;
  if (report.machine.device.empty()) return;
  const std::string device = fmt::format("{}:{}", report.machine.device, report.machine.device_id);
  std::map<std::string, int64_t> reasons;
  for (const backends::Placement& node : placements) {
    if (!node.on_device) ++reasons[node.reason];
  }
  const int64_t placed = std::ranges::count(placements, true, &backends::Placement::on_device);
  rows.push_back({"placement", fmt::format("{} of {} on {}", placed, counted(std::ssize(placements), "node"), device)});
  for (const auto& [reason, count] : reasons) rows.push_back({"", fmt::format("{} on the CPU: {}", count, reason)});
  if (!verbose) return;
  for (const backends::Placement& node : placements) {
    rows.push_back({"  " + (node.on_device ? device : "cpu"),
                    fmt::format("{} in {}{}{}{}", node.kind, printable(node.function),
                                node.nodes.empty() ? "" : " for " + first_names(node.nodes, SIZE_MAX),
                                node.reason.empty() ? "" : ": ", node.reason)});
  }
}

void add_needs(const std::vector<backends::Machine>& cpus, Table& rows) {
  for (const backends::Machine& machine : cpus) {
    const std::string features = join(machine.features, " ", std::identity());
    rows.push_back({&machine == &cpus.front() ? "needs" : "or",
                    fmt::format("{}{}{} (tuned for {})", machine.triple.substr(0, machine.triple.find('-')),
                                features.empty() ? "" : " with ", features, machine.cpu)});
  }
}

void add_artifact(const backends::ArtifactFacts& artifact, Table& rows) {
  rows.push_back(
      {"kernels", fmt::format("{}, launched {} a run", artifact.kernels.size(), counted(artifact.launches, "time"))});
  if (!artifact.specializations.empty())
    rows.push_back({"variants", first_names(artifact.specializations, blocks_shown) + ", and any other shape"});
  if (!artifact.states.empty()) rows.push_back({"state", first_names(artifact.states, names_shown)});
  rows.push_back({"size", fmt::format("{}: {} of weights{}, {} of code", human_bytes(artifact.file_bytes),
                                      human_bytes(artifact.weight_bytes), artifact.weights_path.empty() ? "" : " apart",
                                      human_bytes(artifact.code_bytes))});
  rows.push_back({"memory", artifact.arena_bytes ? human_bytes(*artifact.arena_bytes) + " for each session"
                                                 : "depends on the shapes of the inputs"});
  add_needs(artifact.cpus, rows);
}

void print_summary(const driver::Build& build, const driver::Job& job) {
  const driver::Report& report = build.report;
  fmt::print("{} -> {}\n", report.model, join(report.outputs, ", ", std::identity()));
  if (build.cache == driver::CacheUse::up_to_date)
    return print_table({{"cache", "up to date; nothing was rebuilt"}}, "ll");
  Table rows;
  add_blocks(report.blocks, job, rows);
  add_padding(report.remarks, rows);
  if (report.artifact) {
    add_artifact(*report.artifact, rows);
    add_placement(report, job.verbose, rows);
  }
  if (build.cache == driver::CacheUse::code) rows.push_back({"cache", "had the code; only the weights were packed"});
  rows.push_back({"time", human_seconds(report.seconds)});
  if (job.verbose) {
    for (const auto& stage : report.stages) rows.push_back({"  " + stage.name, human_seconds(stage.seconds)});
  }
  print_table(rows, "ll");
}

driver::Build compile_with_progress(driver::Job job) {
  ProgressDisplay display(job.verbose);
  if (!job.quiet) job.compile.on_progress = [&](const driver::Progress& progress) { display.show(progress); };
  return driver::build(job);
}

void compile(const Arguments& arguments) {
  const driver::Job job = arguments.flags.job(arguments.model);
  if (job.quiet && job.verbose) throw UsageError("-q and -v exclude each other");
  check_explained_pass(job);
  const driver::Build build = compile_with_progress(job);
  // With -q, remarks that were asked for are still wanted.
  const Log log(job.verbose                        ? Log::Level::debug
                : job.quiet && job.explain.empty() ? Log::Level::warning
                                                   : Log::Level::info);
  log_passes(build.report, log);
  log_remarks(build.report, job, log);
  for (const std::string& warning : build.report.warnings) log.warn(warning);
  if (job.compile.output == "-") {
    fmt::print("{}", build.report.text);
  } else if (!job.quiet) {
    print_summary(build, job);
  }
}

}  // namespace

Command compile_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "compile",
      .summary = "Compile a model to a library and its C header (the default command)",
      .examples = {"onnx-compile model.onnx", "onnx-compile model.onnx -o lib/bert.so --dim batch=1 --mcpu x86-64-v3",
                   "onnx-compile model.onnx --shapes image:1x3x224x224 --report report.json",
                   "onnx-compile model.onnx --emit asm -o -"},
      .options = arguments->flags.between({{"MODEL", &arguments->model, "", "An ONNX file", true}}, 0),
      .run = [arguments] { compile(*arguments); }};
}

}  // namespace onnxc::cli
