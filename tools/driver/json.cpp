// Every JSON document that the driver writes, in one file because the JSON library is slow to compile.
#include <nlohmann/json.hpp>

#include "tools/driver/artifact_description.h"
#include "tools/driver/batch/batch.h"
#include "tools/driver/benchmark.h"
#include "tools/driver/build.h"
#include "tools/driver/cache/cache.h"
#include "tools/driver/devices.h"
#include "tools/driver/report.h"
#include "tools/driver/version.h"

namespace onnxc::driver {
namespace {

using Json = nlohmann::ordered_json;

constexpr int report_version = 1;
constexpr int benchmark_version = 1;
constexpr int batch_version = 1;
constexpr int artifact_version = 1;
constexpr int cache_version = 1;
constexpr int devices_version = 1;

template <class Items, class ToJson>
Json array_of(const Items& items, const ToJson& to_json) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(to_json(item));
  return array;
}

/// Names and paths need not be UTF-8.
std::string to_text(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n'; }

std::string document(const char* format, int format_version, const Json& contents) {
  Json json{{"format", format}, {"version", format_version}, {"compiler", version()}};
  json.update(contents);
  return to_text(json);
}

Json describe(const backends::ArtifactFacts& artifact) {
  const auto function = [](const backends::FunctionFacts& facts) {
    return Json{{"name", facts.name}, {"call_sites", facts.call_sites}, {"launches", facts.launches}};
  };
  const auto kernel = [](const backends::KernelInfo& info) {
    return Json{{"name", info.name}, {"kind", info.kind}, {"on_device", info.on_device}};
  };
  const auto cpu = [](const backends::Machine& machine) {
    return Json{{"cpu", machine.cpu}, {"features", machine.features}};
  };
  const auto placement = [](const backends::Placement& node) {
    return Json{{"function", node.function},
                {"kind", node.kind},
                {"nodes", node.nodes},
                {"on_device", node.on_device},
                {"reason", node.reason}};
  };
  return {{"name", artifact.name},
          {"functions", array_of(artifact.functions, function)},
          {"kernels", array_of(artifact.kernels, kernel)},
          {"launches", artifact.launches},
          {"cpus", array_of(artifact.cpus, cpu)},
          {"specializations", artifact.specializations},
          {"states", artifact.states},
          {"placement", array_of(artifact.placements, placement)},
          {"weights_file", artifact.weights_path.empty() ? Json() : Json(artifact.weights_path)},
          {"memory",
           {{"file_bytes", artifact.file_bytes},
            {"weight_bytes", artifact.weight_bytes},
            {"code_bytes", artifact.code_bytes},
            {"arena_bytes", artifact.arena_bytes ? Json(*artifact.arena_bytes) : Json()}}}};
}

Json describe(const KernelProfile& row) {
  return {{"kernel", row.kernel}, {"kind", row.kind},       {"function", row.function}, {"nodes", row.nodes},
          {"calls", row.calls},   {"seconds", row.seconds}, {"flops", row.flops},       {"bytes", row.bytes}};
}

}  // namespace

std::string to_json(const Report& report) {
  const auto block = [](const frontend::Block& found) {
    return Json{{"name", found.name}, {"calls", found.calls}, {"nodes", found.nodes}, {"nested", found.nested}};
  };
  const auto stage = [](const backends::StageTime& time) {
    return Json{{"name", time.name}, {"seconds", time.seconds}};
  };
  const auto pass = [](const passes::PassRecord& record) {
    return Json{{"name", record.name}, {"seconds", record.seconds}, {"changed", record.changed}};
  };
  Json json{{"model", {{"path", report.model}, {"nodes", report.nodes}}},
            {"outputs", report.outputs},
            {"warnings", report.warnings},
            {"target",
             {{"backend", report.target},
              {"device_id", report.machine.device_id},
              {"triple", report.machine.triple},
              {"cpu", report.machine.cpu},
              {"features", report.machine.features}}},
            {"blocks", array_of(report.blocks, block)}};
  if (report.artifact) json.update(describe(*report.artifact));
  json["cache"] = to_string(CacheUse::off);
  json["stages"] = array_of(report.stages, stage);
  json["passes"] = array_of(report.passes, pass);
  json["seconds"] = report.seconds;
  return document("onnx-compile report", report_version, json);
}

std::string with_cache_use(const std::string& json, const Build& build) {
  Json report = Json::parse(json);
  report["cache"] = to_string(build.cache);
  if (build.cache == CacheUse::up_to_date) {
    report["model"]["path"] = build.report.model;
    report["outputs"] = build.report.outputs;
    report["stages"] = report["passes"] = Json::array();
    report["seconds"] = build.report.seconds;
  }
  return to_text(report);
}

std::string to_json(const Batch& batch) {
  const auto job = [](const JobResult& result) {
    return Json{{"model", result.model},
                {"output", result.output},
                {"name", result.name},
                {"target", result.target},
                {"status", to_string(result.status)},
                {"failed", result.has_failed()},
                {"cache", result.cache.empty() ? Json() : Json(result.cache)},
                {"verified", result.verified},
                {"message", result.message},
                {"seconds", result.seconds}};
  };
  return document("onnx-compile batch", batch_version,
                  {{"jobs", array_of(batch.jobs, job)},
                   {"failed", batch.failures()},
                   {"interrupted", batch.interrupted_by != 0},
                   {"seconds", batch.seconds}});
}

std::string to_json(const CacheStatistics& statistics) {
  return document("onnx-compile cache", cache_version,
                  {{"code_entries", statistics.code_entries},
                   {"output_entries", statistics.output_entries},
                   {"bytes", statistics.bytes},
                   {"most_bytes", statistics.most_bytes}});
}

std::string to_json(const ArtifactDescription& artifact) {
  const auto size = [](const auto& either) { return std::visit([](const auto& held) { return Json(held); }, either); };
  const auto value = [&](const ValueDescription& described) {
    return Json{{"name", described.name},
                {"kind", described.kind},
                {"type", described.type},
                {"shape", array_of(described.shape, size)},
                {"optional", described.optional}};
  };
  Json properties = Json::object();
  for (const auto& [key, text] : artifact.properties) properties[key] = text;
  return document("onnx-compile artifact", artifact_version,
                  {{"name", artifact.name},
                   {"kind", artifact.kind},
                   {"file_bytes", artifact.file_bytes},
                   {"inputs", array_of(artifact.inputs, value)},
                   {"outputs", array_of(artifact.outputs, value)},
                   {"states", array_of(artifact.states, value)},
                   {"properties", properties}});
}

std::string to_json(const std::vector<DeviceInfo>& devices) {
  const auto device = [](const DeviceInfo& info) {
    return Json{{"backend", info.backend},
                {"device_id", info.id},
                {"name", info.name},
                {"architecture", info.architecture},
                {"memory_bytes", info.memory_bytes}};
  };
  return document("onnx-compile devices", devices_version, {{"devices", array_of(devices, device)}});
}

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
