#include <algorithm>
#include <array>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/cli/display.h"
#include "tools/cli/progress.h"
#include "tools/cli/shared_options.h"

namespace onnxc::cli {
namespace {

/// In the order of driver::Emit.
constexpr std::array<std::string_view, 4> emit_names{"shared", "ir", "llvm", "asm"};
constexpr int64_t blocks_shown = 6;
constexpr int64_t most_jobs = 1024;

struct Arguments {
  driver::CompileOptions options;
  std::string emit = "shared";
  std::vector<std::string> shapes;
  std::vector<std::string> dims;
  int64_t jobs = 0;
  bool no_outline = false;
  bool quiet = false;
  bool verbose = false;
};

void add_blocks(const std::vector<frontend::Block>& blocks, const Arguments& arguments, Table& rows) {
  if (blocks.empty()) rows.push_back({"blocks", arguments.no_outline ? "not looked for" : "none that repeat"});
  const int64_t shown = arguments.verbose ? std::ssize(blocks) : std::min(blocks_shown, std::ssize(blocks));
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

void print_summary(const driver::Report& report, const Arguments& arguments) {
  fmt::print("{} -> {}\n", report.model, join(report.outputs, ", ", std::identity()));
  Table rows;
  add_blocks(report.blocks, arguments, rows);
  if (report.artifact) add_artifact(*report.artifact, report.machine, rows);
  rows.push_back({"time", human_seconds(report.seconds)});
  if (arguments.verbose) {
    for (const auto& stage : report.stages) rows.push_back({"  " + stage.name, human_seconds(stage.seconds)});
  }
  print_table(rows, "ll");
}

driver::Report compile_with_progress(const Arguments& arguments) {
  driver::CompileOptions options = arguments.options;
  options.emit = static_cast<driver::Emit>(std::ranges::find(emit_names, arguments.emit) - emit_names.begin());
  options.pins = driver::parse_pins(arguments.shapes, arguments.dims);
  options.outline = !arguments.no_outline;
  options.jobs = static_cast<int>(std::min(arguments.jobs, most_jobs));
  ProgressDisplay display(arguments.verbose);
  if (!arguments.quiet) options.on_progress = [&](const driver::Progress& progress) { display.show(progress); };
  return driver::compile(options);
}

void compile(const Arguments& arguments) {
  if (arguments.quiet && arguments.verbose) throw UsageError("-q and -v exclude each other");
  const driver::Report report = compile_with_progress(arguments);
  if (arguments.options.output == "-") {
    fmt::print("{}", report.text);
  } else if (!arguments.quiet) {
    print_summary(report, arguments);
  }
}

}  // namespace

Command compile_command() {
  const auto arguments = std::make_shared<Arguments>();
  driver::CompileOptions& options = arguments->options;
  return {
      .name = "compile",
      .summary = "Compile a model to a library and its C header (the default command)",
      .examples = {"onnx-compile model.onnx", "onnx-compile model.onnx -o lib/bert.so --dim batch=1 --mcpu x86-64-v3",
                   "onnx-compile model.onnx --shapes image:1x3x224x224 --report report.json",
                   "onnx-compile model.onnx --emit asm -o -"},
      .options = {{"MODEL", &options.model, "", "An ONNX file", true},
                  {"-o,--output", &options.output, "OUT.so", "By default named after MODEL, in the current folder"},
                  shapes_option(arguments->shapes),
                  dim_option(arguments->dims),
                  {"--target", &options.target, "TARGET", "The back end: cpu"},
                  {"--mcpu", &options.cpu, "NAME", "The CPU to compile for, such as x86-64-v3; by default this one"},
                  {"--name", &options.name, "IDENT", "The prefix of the C symbols; by default named after the output"},
                  {.names = "--emit",
                   .target = &arguments->emit,
                   .value_name = "shared|ir|llvm|asm",
                   .help = "A library (the default), or text; `-o -` prints text",
                   .choices = {emit_names.begin(), emit_names.end()}},
                  {"--no-outline", &arguments->no_outline, "", "Do not look for repeated blocks"},
                  {"--report", &options.report, "FILE.json",
                   "Write blocks, kernels, memory and the time of each stage"},
                  {"--dump-ir", &options.dump_folder, "DIR", "Write the IR after each pass that changes it"},
                  {"--disable-pass", &options.disabled_passes, "NAME", "Skip a pass; -v lists them"},
                  {.names = "-j,--jobs",
                   .target = &arguments->jobs,
                   .value_name = "N",
                   .help = "Threads to compile on; by default one for each CPU",
                   .at_least = 1},
                  {"-q,--quiet", &arguments->quiet, "", "Print only errors"},
                  {"-v,--verbose", &arguments->verbose, "", "Print each stage and its time"}},
      .run = [arguments] { compile(*arguments); }};
}

}  // namespace onnxc::cli
