#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/batch/processes.h"
#include "tools/driver/options/compile_options.h"

namespace onnxc::driver {

struct JobResult {
  enum class Status : uint8_t { not_run, compiled, up_to_date, failed, timed_out, out_of_memory, mismatch, crashed };

  std::string model;
  std::string output;
  /// The prefix of the C symbols.
  std::string name;
  std::string target;
  Status status = Status::not_run;
  /// As to_string(CacheUse) gives it; empty unless an artifact came about.
  std::string cache;
  bool verified = false;
  /// Its errors and warnings, as `compile` would print them.
  std::string message;
  double seconds = 0;

  [[nodiscard]] bool has_failed() const { return status >= Status::failed; }
  /// The first line of its error.
  [[nodiscard]] std::string cause() const;
};

/// "not-run", "compiled", "up-to-date", "failed", "timeout", "out-of-memory", "mismatch", "crashed".
std::string_view to_string(JobResult::Status status);

struct BatchOptions {
  /// Models, folders and manifests.
  std::vector<std::string> inputs;
  std::string folder;
  Layer flags;
  ProcessLimits limits;
  /// Only every `shards`-th job is run, from the `shard`-th on. The first is 1.
  int64_t shard = 1;
  int64_t shards = 1;
  bool verify = false;
  bool dry_run = false;
  /// Where to write the reports; nowhere if empty.
  std::string json_report;
  std::string junit_report;
  /// Runs a job in its process, prints what goes wrong on standard error, and gives the exit status.
  std::function<int(const std::function<void()>& job)> guard;
  std::function<void(const JobResult& result, int64_t done, int64_t total)> on_result;
};

struct Batch {
  std::vector<JobResult> jobs;
  /// The signal that stopped it, or 0.
  int interrupted_by = 0;
  double seconds = 0;

  [[nodiscard]] int64_t count(JobResult::Status status) const;
  [[nodiscard]] int64_t failures() const;
};

/// Runs each job in a forked process, so the caller must have no other threads. A job's failure is in its result; this
/// throws only for what is wrong with the whole batch.
Batch run_batch(const BatchOptions& options);

/// The formats that docs/batch.md describes.
std::string to_json(const Batch& batch);
std::string to_junit(const Batch& batch);

}  // namespace onnxc::driver
