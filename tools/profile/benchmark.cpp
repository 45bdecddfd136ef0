#include "tools/profile/benchmark.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <tuple>

#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "passes/state/describe_state.h"
#include "tools/driver/paths.h"
#include "tools/driver/stopwatch.h"
#include "tools/tensor_io/state_files.h"

namespace onnxc::driver {
namespace {

constexpr int64_t fewest_runs = 3;
/// Bounds the memory for the samples of a tiny model.
constexpr int64_t most_runs = 1'000'000;
constexpr int traced_runs = 3;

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
        outputs_(session.artifact().info().output_count, onnxc_output(nullptr, nullptr, 0)),
        length_(session.state_length()),
        state_(length_ > 0 ? session.get_state() : std::vector<Tensor>()) {}

  double seconds() {
    const Stopwatch watch;
    session_.run(inputs_.values(), outputs_);
    const double seconds = watch.seconds();
    if (session_.state_length() != length_) restore_state();
    return seconds;
  }

 private:
  /// Otherwise each run would have more to read than the last, until the state is full.
  void restore_state() {
    try {
      session_.rewind_state(length_);
    } catch (const UserError&) {
      // A recurrent part cannot be rewound.
      session_.set_state(state_);
    }
  }

  backends::ArtifactSession& session_;
  InputViews inputs_;
  std::vector<onnxc_value> outputs_;
  int64_t length_;
  std::vector<Tensor> state_;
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
    row.tasks += static_cast<double>(launch.tasks) / runs;
    row.shared_rounds += static_cast<double>(launch.shared_rounds) / runs;
    row.cycles += launch.cycles / runs;
    row.busiest_cycles += launch.busiest_cycles / runs;
  }
  std::ranges::sort(rows, std::greater(), &KernelProfile::seconds);
  return rows;
}

bool runs_on_cpu(const onnxc_model_info& model) {
  return std::ranges::none_of(std::span(model.properties, model.property_count), [](const onnxc_property& property) {
    return std::string_view(property.key) == "target" && std::string_view(property.value) != "cpu";
  });
}

/// An open dimension that the inputs have too takes their size, and any other is the length.
std::vector<StoredValue> generate_state(const backends::LoadedArtifact& artifact,
                                        const std::vector<BenchmarkInput>& inputs, int64_t length) {
  const onnxc_model_info states = state_interface(artifact);
  Pins pins;
  for (const onnxc_value_info* state : std::span(states.inputs, states.input_count)) {
    for (size_t axis = 0; axis < state->rank; ++axis) {
      if (state->shape[axis] == ONNXC_UNKNOWN) pins.dims[state->dimension_names[axis]] = length;
    }
  }
  for (size_t k = 0; k < inputs.size(); ++k) {
    const onnxc_value_info& input = *artifact.info().inputs[k];
    const std::vector<int64_t>& shape = inputs[k].value.tensor.shape();
    for (size_t axis = 0; axis < std::min(input.rank, shape.size()); ++axis) {
      if (input.shape[axis] != ONNXC_UNKNOWN) continue;
      const std::string name = input.dimension_names[axis];
      for (const std::string& in_state : {name, name + passes::cached_suffix}) {
        if (const auto size = pins.dims.find(in_state); size != pins.dims.end()) size->second = shape[axis];
      }
    }
  }
  return values_of(
      complete_inputs(states, {.values = std::vector<std::optional<StoredValue>>(states.input_count)}, pins));
}

void prepare_state(backends::ArtifactSession& session, const BenchmarkOptions& options, const Benchmark& result) {
  if (!options.state_file.empty()) {
    set_state(session, read_inputs(state_interface(session.artifact()), {options.state_file}).values);
  } else if (options.state_length > 0) {
    const std::vector<StoredValue> state = generate_state(session.artifact(), result.inputs, options.state_length);
    set_state(session, {state.begin(), state.end()});
  }
}

std::string trace(backends::ArtifactSession& session, PreparedRun& run) {
  if (!session.artifact().has_version_2()) throw UserError("it is too old to be traced", "compile the model again");
  using Events = std::deque<TraceEvent>;
  Events events;
  session.set_profiling(true);
  session.set_trace([](void* context, size_t launch, int64_t start,
                       int64_t end) { static_cast<Events*>(context)->push_back({launch, start, end}); },
                    &events);
  for (int count = 0; count < traced_runs; ++count) {
    // This clock is CLOCK_MONOTONIC, as the library's is.
    const int64_t start = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    const size_t whole = events.size();
    events.push_back({TraceEvent::whole_run, start});
    const int64_t end = start + static_cast<int64_t>(1e9 * run.seconds());
    events[whole].end = std::max(end, events.back().end);
  }
  session.set_trace(nullptr, nullptr);
  return to_chrome_trace(std::vector(events.begin(), events.end()), session.profile());
}

void time_runs(backends::ArtifactSession& session, const BenchmarkOptions& options, Benchmark& result) {
  prepare_state(session, options, result);
  PreparedRun run(session, result.inputs);
  result.first_run_seconds = run.seconds();
  result.latency = measure(run, options);
  if (options.profile) {
    session.set_profiling(true);
    const int64_t runs = measure(run, options).runs;
    result.profile = summarize(session.profile(), runs);
  }
  if (!options.trace.empty()) write_file(options.trace, trace(session, run));
}

}  // namespace

Benchmark benchmark(const BenchmarkOptions& options) {
  const auto path = [&] { return options.artifact; };
  const Stopwatch watch;
  backends::ArtifactSession session = with_context(path, [&] {
    return backends::ArtifactSession(backends::LoadedArtifact(options.artifact), options.threads, options.device);
  });
  Benchmark result{.artifact = options.artifact, .threads = session.threads(), .load_seconds = watch.seconds()};
  const onnxc_model_info& model = session.artifact().info();
  GivenInputs given = read_inputs(model, options.inputs);
  given.paths.insert(given.paths.end(), {options.artifact, options.state_file});
  if (!options.trace.empty()) refuse_overwriting(options.trace, given.paths);
  result.inputs = complete_inputs(model, given, options.pins);
  with_context(path, [&] { time_runs(session, options, result); });
  if (options.ceilings || (options.profile && runs_on_cpu(model))) result.ceilings = measure_ceilings(result.threads);
  return result;
}

}  // namespace onnxc::driver
