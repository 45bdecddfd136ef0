#include <algorithm>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/compile_flags.h"
#include "tools/cli/display.h"
#include "tools/cli/progress.h"

namespace onnxc::cli {
namespace {

constexpr int64_t blocks_shown = 6;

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

void add_artifact(const backends::ArtifactFacts& artifact, const backends::Machine& machine, Table& rows) {
  rows.push_back(
      {"kernels", fmt::format("{}, launched {} a run", artifact.kernels.size(), counted(artifact.launches, "time"))});
  rows.push_back({"size", fmt::format("{}: {} of weights, {} of code", human_bytes(artifact.file_bytes),
                                      human_bytes(artifact.weight_bytes), human_bytes(artifact.code_bytes))});
  rows.push_back({"memory", artifact.arena_bytes ? human_bytes(*artifact.arena_bytes) + " for each session"
                                                 : "depends on the shapes of the inputs"});
  const std::string features = join(machine.features, " ", std::identity());
  rows.push_back({"needs", fmt::format("{}{}{} (tuned for {})", machine.triple.substr(0, machine.triple.find('-')),
                                       features.empty() ? "" : " with ", features, machine.cpu)});
}

void print_summary(const driver::Report& report, const driver::Job& job) {
  fmt::print("{} -> {}\n", report.model, join(report.outputs, ", ", std::identity()));
  Table rows;
  add_blocks(report.blocks, job, rows);
  if (report.artifact) add_artifact(*report.artifact, report.machine, rows);
  rows.push_back({"time", human_seconds(report.seconds)});
  if (job.verbose) {
    for (const auto& stage : report.stages) rows.push_back({"  " + stage.name, human_seconds(stage.seconds)});
  }
  print_table(rows, "ll");
}

driver::Report compile_with_progress(driver::Job job) {
  ProgressDisplay display(job.verbose);
  if (!job.quiet) job.compile.on_progress = [&](const driver::Progress& progress) { display.show(progress); };
  return driver::compile(job.compile);
}

void compile(const Arguments& arguments) {
  const driver::Job job = arguments.flags.job(arguments.model);
  if (job.quiet && job.verbose) throw UsageError("-q and -v exclude each other");
  const driver::Report report = compile_with_progress(job);
  if (job.compile.output == "-") {
    fmt::print("{}", report.text);
  } else if (!job.quiet) {
    print_summary(report, job);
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
