#include "tools/driver/benchmark.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "compiler/support/error.h"
#include "tools/driver/stopwatch.h"

namespace onnxc::driver {
namespace {

constexpr int64_t fewest_runs = 3;
/// Bounds the memory for the samples of a tiny model.
constexpr int64_t most_runs = 1'000'000;

std::vector<StoredValue> values_of(const std::vector<BenchmarkInput>& inputs) {
  std::vector<StoredValue> values;
  for (const BenchmarkInput& input : inputs) values.push_back(input.value);
  return values;
}

/// One call of a session, ready to be repeated.
class PreparedRun {
 public:
  PreparedRun(backends::ArtifactSession& session, const std::vector<BenchmarkInput>& inputs)
      : session_(session),
        inputs_(values_of(inputs)),
        outputs_(session.artifact().info().output_count, onnxc_output(nullptr, nullptr, 0)) {}

  double seconds() {
    const Stopwatch watch;
    session_.run(inputs_.values(), outputs_);
    return watch.seconds();
  }

 private:
  backends::ArtifactSession& session_;
  InputViews inputs_;
  std::vector<onnxc_value> outputs_;
};

Latency measure(PreparedRun& run, const BenchmarkOptions& options) {
  std::vector<double> samples;
  const int64_t least = options.runs > 0 ? options.runs : fewest_runs;
  const int64_t most = options.runs > 0 ? options.runs : most_runs;
  const Stopwatch watch;
  while (std::ssize(samples) < least || (std::ssize(samples) < most && watch.seconds() < options.seconds)) {
    samples.push_back(run.seconds());
  }
  std::ranges::sort(samples);
  return {std::ssize(samples), samples.front(), samples[samples.size() / 2], samples[samples.size() * 9 / 10]};
}

std::vector<KernelProfile> summarize(const std::vector<onnxc_launch_profile>& launches, int64_t runs) {
  std::vector<KernelProfile> rows;
  std::map<std::tuple<std::string_view, int64_t, int64_t>, size_t> row_of;
  for (const onnxc_launch_profile& launch : launches) {
    if (launch.count == 0) continue;
    const auto count = static_cast<double>(launch.count);
    const auto [found, is_new] = row_of.try_emplace(
        {launch.kernel, static_cast<int64_t>(launch.flops / count), static_cast<int64_t>(launch.bytes / count)},
        rows.size());
    if (is_new) {
      rows.push_back({launch.kernel, launch.kind, launch.function, {launch.nodes, launch.nodes + launch.node_count}});
    }
    KernelProfile& row = rows[found->second];
    row.calls += count / runs;
    row.seconds += 1e-9 * launch.nanoseconds / runs;
    row.flops += launch.flops / runs;
    row.bytes += launch.bytes / runs;
  }
  std::ranges::sort(rows, std::greater(), &KernelProfile::seconds);
  return rows;
}

void time_runs(backends::ArtifactSession& session, const BenchmarkOptions& options, Benchmark& result) {
  PreparedRun run(session, result.inputs);
  result.first_run_seconds = run.seconds();
  result.latency = measure(run, options);
  if (!options.profile) return;
  session.set_profiling(true);
  const int64_t runs = measure(run, options).runs;
  result.profile = summarize(session.profile(), runs);
}

}  // namespace

Benchmark benchmark(const BenchmarkOptions& options) {
  const auto path = [&] { return options.artifact; };
  const Stopwatch watch;
  backends::ArtifactSession session = with_context(
      path, [&] { return backends::ArtifactSession(backends::LoadedArtifact(options.artifact), options.threads); });
  Benchmark result{.artifact = options.artifact, .threads = session.threads(), .load_seconds = watch.seconds()};
  const onnxc_model_info& model = session.artifact().info();
  result.inputs = complete_inputs(model, read_inputs(model, options.inputs), options.pins);
  with_context(path, [&] { time_runs(session, options, result); });
  return result;
}

}  // namespace onnxc::driver
