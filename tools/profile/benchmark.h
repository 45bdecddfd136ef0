#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/profile/benchmark_inputs.h"
#include "tools/profile/ceilings.h"

namespace onnxc::driver {

struct BenchmarkOptions {
  std::string artifact;
  InputFiles inputs;
  /// For the inputs that are generated.
  Pins pins;
  /// 0: all that the process may use.
  int64_t threads = 0;
  /// Absent for the one that the artifact was compiled for.
  std::optional<int64_t> device;
  /// Each run starts from the retained state in this file, or else from a generated one that holds so many positions.
  std::string state_file;
  int64_t state_length = 0;
  /// How many runs to time; if 0, as many as fit in `seconds`.
  int64_t runs = 0;
  double seconds = 2;
  bool profile = false;
  /// A profile of kernels on the CPU has them anyway.
  bool ceilings = false;
  /// Where to write a few more runs in Chrome's trace format; nowhere if empty.
  std::string trace;
};

/// In seconds.
struct Latency {
  int64_t runs = 0;
  double min = 0;
  double median = 0;
  double p90 = 0;
};

/// The launches of one kernel on operands of one size. The figures are totals for one run.
struct KernelProfile {
  std::string kernel;
  std::string kind;
  /// Of the first of those launches.
  std::string function;
  std::vector<std::string> nodes;
  double calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  /// As in onnxc_launch_profile.
  double tasks = 0;
  double shared_rounds = 0;
  double cycles = 0;
  double busiest_cycles = 0;
};

/// One launch, or with the launch `whole_run`, one run. Times are nanoseconds.
struct TraceEvent {
  static constexpr size_t whole_run = SIZE_MAX;
  size_t launch = 0;
  int64_t start = 0;
  int64_t end = 0;
};

/// What chrome://tracing and Perfetto open.
std::string to_chrome_trace(std::span<const TraceEvent> events, std::span<const onnxc_launch_profile> launches);

struct Benchmark {
  std::string artifact;
  int64_t threads = 0;
  std::vector<BenchmarkInput> inputs;
  double load_seconds = 0;
  double first_run_seconds = 0;
  Latency latency;
  /// The slowest first. It comes from runs of its own, so the latency is free of its overhead.
  std::optional<std::vector<KernelProfile>> profile;
  /// On the same number of threads.
  std::optional<Ceilings> ceilings;
};

Benchmark benchmark(const BenchmarkOptions& options);

/// The format that docs/commands.md describes. Keys may be added to it, but never removed or given a new meaning.
std::string to_json(const Benchmark& benchmark);

}  // namespace onnxc::driver
