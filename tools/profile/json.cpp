#include "tools/driver/json_document.h"
#include "tools/profile/benchmark.h"

namespace onnxc::driver {
namespace {

constexpr int benchmark_version = 1;

Json describe(const KernelProfile& row) {
  return {{"kernel", row.kernel},     {"kind", row.kind},
          {"function", row.function}, {"nodes", row.nodes},
          {"calls", row.calls},       {"seconds", row.seconds},
          {"flops", row.flops},       {"bytes", row.bytes},
          {"tasks", row.tasks},       {"shared_rounds", row.shared_rounds},
          {"cycles", row.cycles},     {"busiest_cycles", row.busiest_cycles}};
}

}  // namespace

std::string to_chrome_trace(std::span<const TraceEvent> events, std::span<const onnxc_launch_profile> launches) {
  const auto microseconds = [](int64_t nanoseconds) { return 1e-3 * static_cast<double>(nanoseconds); };
  const auto slice = [&](const TraceEvent& event) {
    Json json{{"name", "run"},
              {"cat", "run"},
              {"ph", "X"},
              {"pid", 1},
              {"tid", 1},
              {"ts", microseconds(event.start - events.front().start)},
              {"dur", microseconds(event.end - event.start)}};
    if (event.launch >= launches.size()) return json;
    const onnxc_launch_profile& launch = launches[event.launch];
    const auto calls = static_cast<double>(launch.count);
    json["name"] = launch.kernel;
    json["cat"] = launch.kind;
    json["args"] = {{"function", launch.function},
                    {"nodes", std::vector<std::string>(launch.nodes, launch.nodes + launch.node_count)},
                    {"flops", launch.flops / calls},
                    {"bytes", launch.bytes / calls}};
    return json;
  };
  return to_text({{"traceEvents", array_of(events, slice)}, {"displayTimeUnit", "ms"}});
}

std::string to_json(const Benchmark& benchmark) {
  const auto input = [](const BenchmarkInput& fed) {
    return Json{{"name", fed.name},
                {"type", long_name(fed.value.tensor.type())},
                {"shape", fed.value.tensor.shape()},
                {"generated", fed.generated}};
  };
  const Latency& latency = benchmark.latency;
  Json json{{"artifact", benchmark.artifact},
            {"threads", benchmark.threads},
            {"inputs", array_of(benchmark.inputs, input)},
            {"load_seconds", benchmark.load_seconds},
            {"first_run_seconds", benchmark.first_run_seconds},
            {"runs", latency.runs},
            {"run_seconds", {{"min", latency.min}, {"median", latency.median}, {"p90", latency.p90}}}};
  if (const std::optional<Ceilings>& ceilings = benchmark.ceilings) {
    json["ceilings"] = {{"flops_per_second", ceilings->flops_per_second},
                        {"bytes_per_second", ceilings->bytes_per_second}};
  }
  if (benchmark.profile) json["profile"] = array_of(*benchmark.profile, [](const auto& row) { return describe(row); });
  return document("onnx-compile benchmark", benchmark_version, json);
}

}  // namespace onnxc::driver
