#include "tools/batch/batch.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "compiler/support/text.h"
#include "tools/batch/plan.h"
#include "tools/driver/build.h"
#include "tools/driver/cache/cache.h"
#include "tools/driver/stopwatch.h"
#include "tools/verify/verify.h"

namespace onnxc::driver {
namespace {

namespace fs = std::filesystem;
using Status = JobResult::Status;

constexpr int wrong_usage_status = 2;
constexpr int compiler_bug_status = 70;
/// A job's reply is its use of the cache, and then one of these.
constexpr std::string_view verified_mark = " verified";
constexpr std::string_view mismatch_mark = " mismatch";

void make_folder(const fs::path& folder) {
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) fail("{}: cannot make the folder: {}", folder.string(), error.message());
}

/// How the artifact differs from the reference interpreter; empty if it does not.
std::string find_mismatch(const CompileOptions& options) {
  if (options.emit != Emit::shared) fail("{}: only a shared library can be verified", options.model);
  const Verification verification = verify({.compile = options, .artifact = options.output, .threads = options.jobs});
  for (const auto& [name, type, comparison, rounding_effect] : verification.outputs) {
    if (!comparison.difference.empty()) return fmt::format("output {} {}", quote(name), comparison.difference);
  }
  return {};
}

void run_job(const Job& job, const BatchOptions& options, std::string& reply) {
  make_folder(fs::path(job.compile.output).parent_path());
  const std::string records = job.cache_folder.empty() ? options.folder + "/.onnx-compile" : job.cache_folder;
  const Build built = build(job, records);
  for (const std::string& warning : built.report.warnings) fmt::print(stderr, "warning: {}\n", warning);
  reply = to_string(built.cache);
  if (!options.verify) return;
  Cache cache(records);
  const std::string key = built.key + std::string(verified_mark);
  if (built.cache != CacheUse::up_to_date || !cache.read(Cache::Kind::outputs, key)) {
    if (const std::string mismatch = find_mismatch(job.compile); !mismatch.empty()) {
      reply += mismatch_mark;
      throw UserError(fmt::format("{}: {}", job.compile.model, mismatch),
                      "`onnx-compile verify` finds where it starts");
    }
    cache.write(Cache::Kind::outputs, key, "");
  }
  reply += verified_mark;
}

/// The status, and the cause where the job could not give it.
std::pair<Status, std::string> judge(const ProcessResult& process, const ProcessLimits& limits) {
  using End = ProcessResult::End;
  if (process.end == End::timed_out) {
    return {Status::timed_out, fmt::format("stopped after the --timeout of {} s", limits.seconds)};
  }
  if (process.end == End::out_of_memory) {
    return {Status::out_of_memory,
            fmt::format("stopped at the --memory-limit of {}", human_bytes(limits.memory_bytes))};
  }
  if (process.end == End::signalled) {
    return {Status::crashed, process.code == SIGKILL
                                 ? "the job was killed, perhaps because the machine ran out of memory"
                                 : fmt::format("the job ended on a signal: {}", ::strsignal(process.code))};
  }
  if (process.code == compiler_bug_status) return {Status::crashed, ""};
  if (process.code != 0) return {process.reply.ends_with(mismatch_mark) ? Status::mismatch : Status::failed, ""};
  return {process.reply.starts_with(to_string(CacheUse::up_to_date)) ? Status::up_to_date : Status::compiled, ""};
}

void record(const ProcessResult& process, const ProcessLimits& limits, JobResult& result) {
  const auto [status, cause] = judge(process, limits);
  result.status = status;
  result.cache = process.reply.substr(0, process.reply.find(' '));
  result.verified = process.reply.ends_with(verified_mark);
  result.message = process.messages + (cause.empty() ? "" : fmt::format("error: {}: {}", result.model, cause));
  result.message.erase(result.message.find_last_not_of('\n') + 1);
  result.seconds = process.seconds;
}

/// Refuses flags that no job could use. It asks in a process of its own, as a back end may start threads.
void check_flags(const BatchOptions& options) {
  if (std::ranges::any_of(options.inputs, is_manifest)) return;
  const Task ask = [&](int64_t /*index*/, std::string& reply) {
    return options.guard([&] {
      try {
        make_backends(make_job("", std::vector{options.flags}).compile);
      } catch (const UsageError& error) {
        reply = fmt::format("{}\n{}", error.what(), error.hint());
        throw;
      }
    });
  };
  const int signal = run_processes(1, {}, ask, [](int64_t /*index*/, const ProcessResult& answer) {
    const size_t end = answer.reply.rfind('\n');
    if (answer.code == wrong_usage_status) throw UsageError(answer.reply.substr(0, end), answer.reply.substr(end + 1));
  });
  if (signal != 0) std::raise(signal);
}

void run_jobs(std::vector<PlannedJob>& plan, const BatchOptions& options, Batch& batch) {
  make_folder(options.folder);
  const int64_t total = std::ssize(plan);
  for (auto& [job, error] : plan) {
    if (job.compile.jobs == 0)
      job.compile.jobs = static_cast<int>(std::max<int64_t>(1, options.limits.at_once / total));
  }
  const Task task = [&](int64_t index, std::string& reply) {
    return options.guard([&] {
      if (const std::optional<UserError>& error = plan[index].error) throw UserError(*error);
      run_job(plan[index].job, options, reply);
    });
  };
  int64_t done = 0;
  batch.interrupted_by = run_processes(total, options.limits, task, [&](int64_t index, const ProcessResult& process) {
    record(process, options.limits, batch.jobs[index]);
    if (options.on_result) options.on_result(batch.jobs[index], ++done, total);
  });
}

}  // namespace

std::string_view to_string(JobResult::Status status) {
  constexpr std::array names{"not-run", "compiled",      "up-to-date", "failed",
                             "timeout", "out-of-memory", "mismatch",   "crashed"};
  return names.at(static_cast<size_t>(status));
}

std::string JobResult::cause() const {
  constexpr std::string_view label = "\nerror: ";
  const std::string lines = '\n' + message;
  size_t start = lines.find(label);
  start = start != std::string::npos ? start + label.size() : lines.find("\ninternal error: ") + 1;
  if (start == 0) return std::string(to_string(status));
  return lines.substr(start, lines.find('\n', start) - start);
}

int64_t Batch::count(JobResult::Status status) const { return std::ranges::count(jobs, status, &JobResult::status); }

int64_t Batch::failures() const { return std::ranges::count_if(jobs, &JobResult::has_failed); }

Batch run_batch(const BatchOptions& options) {
  const Stopwatch clock;
  std::vector reports{options.json_report, options.junit_report};
  std::erase(reports, "");
  std::vector<PlannedJob> whole = plan_batch(options.inputs, options.folder, options.flags, reports);
  check_flags(options);
  for (const std::string& report : reports) {
    make_folder(fs::path(report).parent_path());
    const OutputFile trial(report);
  }
  Batch batch;
  std::vector<PlannedJob> plan;
  for (int64_t index = options.shard - 1; index < std::ssize(whole); index += options.shards) {
    const CompileOptions& compile = plan.emplace_back(std::move(whole[index])).job.compile;
    JobResult& result = batch.jobs.emplace_back(JobResult{compile.model, compile.output, compile.name, compile.target});
    if (!options.dry_run || !plan.back().error) continue;
    result.status = Status::failed;
    result.message = fmt::format("error: {}", plan.back().error.value().what());
  }
  if (!options.dry_run) run_jobs(plan, options, batch);
  batch.seconds = clock.seconds();
  if (!options.json_report.empty()) write_file(options.json_report, to_json(batch));
  if (!options.junit_report.empty()) write_file(options.junit_report, to_junit(batch));
  return batch;
}

}  // namespace onnxc::driver
