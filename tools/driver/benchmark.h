#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/driver/benchmark_inputs.h"

namespace onnxc::driver {

struct BenchmarkOptions {
  std::string artifact;
  InputFiles inputs;
  /// For the inputs that are generated.
  Pins pins;
  /// 0: all that the process may use.
  int64_t threads = 0;
  /// How many runs to time; if 0, as many as fit in `seconds`.
  int64_t runs = 0;
  double seconds = 2;
  bool profile = false;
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
};

struct Benchmark {
  std::string artifact;
  int64_t threads = 0;
  std::vector<BenchmarkInput> inputs;
  double load_seconds = 0;
  double first_run_seconds = 0;
  Latency latency;
  /// The slowest first. It comes from runs of its own, so the latency is free of its overhead.
  std::optional<std::vector<KernelProfile>> profile;
};

Benchmark benchmark(const BenchmarkOptions& options);

/// The format that docs/commands.md describes. Keys may be added to it, but never removed or given a new meaning.
std::string to_json(const Benchmark& benchmark);

}  // namespace onnxc::driver
