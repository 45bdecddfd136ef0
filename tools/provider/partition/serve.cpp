#include "tools/provider/partition/serve.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <sstream>

#include "compiler/frontend/export/write_model.h"
#include "compiler/frontend/names.h"
#include "compiler/frontend/ops/table.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/support/error.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"
#include "tools/batch/processes.h"
#include "tools/driver/build.h"
#include "tools/driver/cache/cache.h"
#include "tools/driver/cache/content_hash.h"
#include "tools/driver/in_memory.h"
#include "tools/provider/partition/boundary_shapes.h"
#include "tools/provider/partition/restore_matmuls.h"
#include "tools/provider/partition/settings.h"

namespace onnxc::provider {
namespace {

namespace fs = std::filesystem;
using frontend::Model;

Setup set_up(const Settings& settings) {
  const driver::CompileOptions& options = settings.job.compile;
  passes::check_disabled_passes(driver::make_pipeline(*driver::make_backend(options), options),
                                options.disabled_passes);
  Setup setup{
      .key = driver::hash_bytes(fmt::format("{}\n{}{}\n{}", driver::compiler_hash(), driver::describe_machines(options),
                                            driver::describe_options(options), settings.least_cluster_size)),
      .cache_folder = settings.job.cache_folder};
  for (const auto& [name, versions] : frontend::ops::operator_table().entries()) {
    setup.operators[operator_key(name.first, name.second)] = {
        versions.front().since, frontend::ops::newest_opset(name.first).value_or(INT64_MAX)};
  }
  return setup;
}

/// Of a model with functions, the host asks once before it inlines them, and takes no cluster then.
bool awaits_inlining(const Model& graph, const std::string& host_model) {
  const auto is_unknown = [](const frontend::Node& node) { return !node.doc.empty() && !node.domain.empty(); };
  if (host_model.empty() || std::ranges::none_of(graph.graph.nodes, is_unknown)) return false;
  try {
    const Model original = frontend::read_model(host_model);
    return std::ranges::any_of(graph.graph.nodes, [&](const frontend::Node& node) { return original.callee(node); });
  } catch (const UserError&) {
    return false;  // The host reads more formats.
  }
}

Cluster describe_cluster(const frontend::Graph& graph) {
  Cluster cluster;
  for (const frontend::Node& node : graph.nodes)
    cluster.nodes.push_back(*std::ranges::find_if_not(node.outputs, &std::string::empty));
  std::vector<frontend::Dimension> open;
  const auto number_of = [&](const frontend::Dimension& dimension) {
    auto same = frontend::is_named(dimension) ? std::ranges::find(open, dimension) : open.end();
    if (same == open.end()) same = open.insert(same, dimension);
    return open.begin() - same - 1;
  };
  for (const frontend::ValueInfo& info : graph.inputs) {
    ClusterInput& input = cluster.inputs.emplace_back(ClusterInput{info.name, info.type.shape.has_value()});
    for (const frontend::Dimension& dimension : info.type.shape.value_or(std::vector<frontend::Dimension>()))
      input.shape.push_back(dimension.size ? dimension.size.value() : number_of(dimension));
  }
  for (const frontend::ValueInfo& output : graph.outputs) cluster.outputs.push_back(output.name);
  return cluster;
}

/// Gives a plan whose one cluster has only its files.
Plan compile(ClusterModel cluster, const fs::path& stem, const driver::Job& job) {
  driver::Cache cache(job.cache_folder, job.cache_bytes);
  driver::CompileOptions options = options_for(cluster, job.compile);
  options.model = stem.filename();
  options.output = stem.string() + ".so";
  options.code_store = &cache;
  restore_matmuls(cluster.model.graph);
  cluster.model.graph.value_infos.clear();
  backends::FileSink sink;
  const driver::Report report = driver::LoweredProgram(std::move(cluster.model), options).write(sink);
  cache.trim();
  std::vector<std::string> paths = report.outputs;
  std::erase(paths, report.artifact.value().header_path);
  Cluster compiled{.files_hash = driver::hash_files(paths, available_cpus())};
  for (const std::string& path : paths) compiled.files.push_back(fs::path(path).filename());
  Plan plan{{compiled}};
  for (const std::string& warning : report.warnings) plan.notes.push_back({true, warning});
  return plan;
}

std::string cause_of_failure(const driver::ProcessResult& process) {
  if (process.end != driver::ProcessResult::End::exited)
    return fmt::format("the compiler ended on signal {}", process.code);
  return process.messages.substr(0, process.messages.find_last_not_of('\n') + 1);
}

/// Compiles each cluster in a process of its own, so that not even a crash costs the others.
void add_clusters(const std::vector<ClusterModel>& clusters, const fs::path& folder, driver::Job job, Plan& plan) {
  const int64_t jobs = job.compile.jobs > 0 ? job.compile.jobs : available_cpus();
  job.compile.jobs = static_cast<int>(std::max<int64_t>(1, jobs / std::ssize(clusters)));
  const auto name_of = [](int64_t index) { return fmt::format("cluster{}", index); };
  const driver::Task task = [&](int64_t index, std::string& reply) {
    const ClusterModel& cluster = clusters[index];
    try {
      if (!cluster.has_checked_inputs) frontend::write_model(cluster.model, folder / (name_of(index) + ".onnx"));
      reply = encode(cluster.has_ranks() ? compile(cluster, folder / name_of(index), job) : Plan{{Cluster()}});
      return 0;
    } catch (const std::exception& error) {
      std::fputs(error.what(), stderr);
      return 1;
    }
  };
  std::vector<driver::ProcessResult> results(clusters.size());
  const auto keep = [&](int64_t index, const driver::ProcessResult& process) { results[index] = process; };
  if (driver::run_processes(std::ssize(clusters), {.at_once = jobs}, task, keep) != 0) fail("it was interrupted");

  for (int64_t index = 0; index < std::ssize(clusters); ++index) {
    const frontend::Graph& graph = clusters[index].model.graph;
    if (results[index].code != 0) {
      plan.is_lasting = false;
      plan.notes.push_back(
          {true, fmt::format("ONNX Runtime keeps a cluster of {}, from {} on, which fails to compile: {}",
                             counted(std::ssize(graph.nodes), "node"), describe(graph.nodes.front()),
                             cause_of_failure(results[index]))});
      continue;
    }
    const Plan compiled = decode<Plan>(results[index].reply);
    Cluster& cluster = plan.clusters.emplace_back(describe_cluster(graph));
    cluster.files = compiled.clusters.front().files;
    cluster.files_hash = compiled.clusters.front().files_hash;
    if (!clusters[index].has_checked_inputs) cluster.source = name_of(index) + ".onnx";
    std::ranges::copy(compiled.notes, std::back_inserter(plan.notes));
  }
}

Plan plan_graph(const Request& request, const Settings& settings) {
  const Model model = frontend::read_model(request.model);
  if (awaits_inlining(model, request.host_model)) return {};
  Partition parts = partition(model, request.circumstances, settings.least_cluster_size);
  if (request.circumstances.may_defer) guess_shapes(model.graph, parts.clusters);
  Plan plan{.notes = parts.notes};
  if (parts.clusters.empty()) return plan;
  if (request.circumstances.is_main_graph)
    std::ranges::copy(unused_options(parts.clusters, settings.job.compile), std::back_inserter(plan.notes));
  add_clusters(parts.clusters, fs::path(request.model).parent_path(), settings.job, plan);
  return plan;
}

Plan plan_variant(const Request& request, const Settings& settings) {
  ClusterModel cluster{.model = frontend::read_model(request.model)};
  frontend::Graph& graph = cluster.model.graph;
  // The first size that had a name keeps it, since options may refer to it.
  frontend::NamePool pool;
  std::map<int64_t, std::string> names;
  for (size_t k = 0; k < graph.inputs.size(); ++k) {
    const Sizes& sizes = request.shapes.at(k);
    auto& declared = graph.inputs[k].type.shape;
    if (!declared || declared->size() != sizes.size()) declared.emplace(sizes.size());
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] >= 0) continue;
      frontend::Dimension& dimension = declared.value()[axis];
      std::string& name = names[sizes[axis]];
      if (name.empty()) name = pool.claim(frontend::is_named(dimension) ? dimension.name : "size");
      dimension = {.name = name};
    }
  }
  return compile(cluster, fs::path(request.model).replace_filename(request.name), settings.job);
}

std::string answer(const Request& request) {
  const Settings settings = read_settings(request.options);
  if (request.kind == Request::Kind::setup) return encode(set_up(settings));
  const Plan plan =
      request.kind == Request::Kind::variant ? plan_variant(request, settings) : plan_graph(request, settings);
  driver::Cache(settings.job.cache_folder, settings.job.cache_bytes).trim_libraries();
  return encode(plan);
}

}  // namespace

void serve_request() {
  std::ostringstream request;
  request << std::cin.rdbuf();
  const std::string reply = answer(decode<Request>(request.str()));
  std::fwrite(reply.data(), 1, reply.size(), stdout);
}

}  // namespace onnxc::provider
