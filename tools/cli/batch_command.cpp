#include <csignal>
#include <cstdio>
#include <memory>

#include "compiler/support/parallel.h"
#include "compiler/support/text.h"
#include "tools/batch/batch.h"
#include "tools/cli/compile_flags.h"
#include "tools/cli/display.h"
#include "tools/cli/exit_status.h"
#include "tools/cli/log.h"

namespace onnxc::cli {
namespace {

using Status = driver::JobResult::Status;

struct Arguments {
  driver::BatchOptions options;
  CompileFlags flags;
  std::string memory_limit;
  std::string shard;
  bool quiet = false;
};

void parse_shard(const std::string& text, driver::BatchOptions& options) {
  const size_t slash = text.find('/');
  if (slash != std::string::npos) {
    options.shard = driver::argument("shard", text.substr(0, slash)).as_integer(1);
    options.shards = driver::argument("shard", text.substr(slash + 1)).as_integer(1);
    if (options.shard <= options.shards) return;
  }
  driver::argument("shard", text).expect("K/N with K from 1 to N");
}

void show_progress(const driver::JobResult& job, int64_t done, int64_t total, const Log& log) {
  log.info(fmt::format("[{:{}}/{}] {} {}", done, std::to_string(total).size(), total, to_string(job.status),
                       printable(job.model)));
  if (!job.message.empty()) log.relay(job.message);
}

std::string result_text(const driver::JobResult& job) {
  if (!job.has_failed()) return printable(job.output) + (job.verified ? ", verified" : "");
  const std::string cause = job.cause();
  return cause.starts_with(job.model + ": ") ? cause.substr(job.model.size() + 2) : cause;
}

void print_results(const driver::Batch& batch) {
  Table rows{{"model", "target", "status", "time", "result"}};
  for (const driver::JobResult& job : batch.jobs) {
    rows.push_back({printable(job.model), printable(job.target), std::string(to_string(job.status)),
                    job.status == Status::not_run ? "" : human_seconds(job.seconds), result_text(job)});
  }
  print_table(rows, "lllrl", "");
  const int64_t not_run = batch.count(Status::not_run);
  fmt::print("\n{} compiled, {} up to date, {} failed{} in {}\n", batch.count(Status::compiled),
             batch.count(Status::up_to_date), batch.failures(), not_run > 0 ? fmt::format(", {} not run", not_run) : "",
             human_seconds(batch.seconds));
}

void batch(const Arguments& arguments) {
  driver::BatchOptions options = arguments.options;
  options.flags = arguments.flags.layer();
  if (!arguments.shard.empty()) parse_shard(arguments.shard, options);
  if (!arguments.memory_limit.empty()) {
    options.limits.memory_bytes = driver::argument("memory-limit", arguments.memory_limit).as_bytes();
  }
  const Log log(arguments.quiet ? Log::Level::warning : Log::Level::info);
  options.guard = exit_status_of;
  options.on_result = [&](const driver::JobResult& job, int64_t done, int64_t total) {
    show_progress(job, done, total, log);
  };
  const driver::Batch batch = driver::run_batch(options);
  if (!arguments.quiet) print_results(batch);
  std::fflush(stdout);
  if (batch.interrupted_by != 0) {
    log.relay("interrupted; the same command does what is left");
    // A shell's loop stops only if the program dies of the signal.
    std::raise(batch.interrupted_by);
  }
  if (batch.failures() > 0) fail("{} of {} failed", batch.failures(), counted(std::ssize(batch.jobs), "job"));
}

}  // namespace

Command batch_command() {
  const auto arguments = std::make_shared<Arguments>();
  driver::BatchOptions& options = arguments->options;
  options.limits.at_once = available_cpus();
  std::vector<Option> own{
      {"INPUT", &options.inputs, "", "Models, folders of them, or JSON or YAML manifests", true},
      {"-o,--output", &options.folder, "DIR", "Gets the artifacts; a folder's layout is mirrored", true},
      at_least(1, {"-j,--jobs", &options.limits.at_once, "N", "Jobs at a time; by default one for each CPU"}),
      at_least(0, {"--timeout", &options.limits.seconds, "S", "Stop a job after this many seconds"}),
      {"--memory-limit", &arguments->memory_limit, "SIZE", "Stop a job that holds more, such as 4GB"},
      {"--verify", &options.verify, "", "Check each artifact against the reference interpreter"},
      {"--shard", &arguments->shard, "K/N", "Run only the K-th of N parts, from 1"},
      {"--dry-run", &options.dry_run, "", "List the jobs, and run none"},
      {"--report", &options.json_report, "FILE.json", "Write each job's result"},
      {"--junit", &options.junit_report, "FILE.xml", "The same, for a CI server"},
      {"-q,--quiet", &arguments->quiet, "", "Print only errors and warnings"}};
  return {.name = "batch",
          .summary = "Compile many models in parallel, skipping those that are up to date",
          .examples = {"onnx-compile batch exports/ -o lib/",
                       "onnx-compile batch a.onnx b.onnx -o lib/ --mcpu x86-64-v3 --verify",
                       "onnx-compile batch models.yaml -o lib/ --shard 1/4 --timeout 600 --junit results.xml"},
          .options = arguments->flags.between(std::move(own), driver::CompileOption::for_batch),
          .run = [arguments] { batch(*arguments); }};
}

}  // namespace onnxc::cli
