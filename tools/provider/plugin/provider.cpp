#include "tools/provider/plugin/provider.h"

#include <algorithm>

#include "compiler/support/text.h"
#include "tools/provider/plugin/host_graph.h"

namespace onnxc::provider {
namespace {

/// Before it, the clusters of two graphs get the same names, and the session fails.
constexpr Host::Version first_with_distinct_names{1, 24, 4};
/// Before it, a cluster is not given the values that only its subgraphs read.
constexpr Host::Version first_to_pass_captures{1, 27, 0};

std::vector<std::string> input_names(const Cluster& cluster) {
  std::vector<std::string> names;
  for (const ClusterInput& input : cluster.inputs) names.push_back(input.name);
  return names;
}

}  // namespace

Provider::Provider(const Host& host, const OrtLogger* logger, std::string program, SessionOptions options)
    : OrtEp{.ort_version_supported = ort_api_version},
      host_(host),
      log_(host, logger),
      options_(std::move(options)),
      compiler_(host, log_, std::move(program), options_.compile) {
  GetName = [](const OrtEp* /*provider*/) { return provider_name; };
  GetCapability = [](OrtEp* provider, const OrtGraph* graph, OrtEpGraphSupportInfo* claimed) {
    Provider& self = *static_cast<Provider*>(provider);
    return self.host_.status_of([&] { self.claim_nodes(graph, claimed); });
  };
  Compile = [](OrtEp* provider, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** kernels, OrtNode** context_nodes) {
    Provider& self = *static_cast<Provider*>(provider);
    return self.host_.status_of([&] {
      for (size_t k = 0; k < count; ++k)
        kernels[k] = self.make_kernel(graphs[k], fused[k], &context_nodes[k]).release();
      self.claims_.clear();
      self.has_kernels_ = true;
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp* /*provider*/, OrtNodeComputeInfo** kernels, size_t count) {
    for (OrtNodeComputeInfo* kernel : std::span(kernels, count)) delete static_cast<Kernel*>(kernel);
  };
  // Later, the host would only log that an option is wrong. An EPContext model takes a device without the program.
  if (options_.compile.size() > (options_.device_id ? 1 : 0)) compiler_.setup();
}

void Provider::claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* claimed) {
  claims_.clear();
  if (claim_context_nodes(graph, claimed)) return;
  const Circumstances circumstances{.is_main_graph = host_.get(ort::Graph_GetParentNode, graph) == nullptr,
                                    .passes_captures = host_.version() >= first_to_pass_captures,
                                    .may_defer = !options_.context.enable};
  if (!should_partition(graph, circumstances)) return;
  const frontend::Model model = describe_graph(host_, graph, compiler_.setup());
  const auto is_taken = [](const frontend::Node& node) { return node.doc == taken_by_another; };
  if (std::ranges::all_of(model.graph.nodes, is_taken)) return;
  constant_hashes_.clear();
  if (options_.checks_constants) {
    for (const auto& [name, value] : model.graph.initializers) constant_hashes_[name] = hash_of(value);
  }
  claim_clusters(graph, compiler_.partition(model, circumstances, host_.get(ort::Graph_GetModelPath, graph)), claimed);
}

/// What else such a model has stayed with the host when it was written.
bool Provider::claim_context_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* claimed) const {
  std::vector<const OrtNode*> nodes = nodes_of(host_, graph);
  std::erase_if(nodes, [&](const OrtNode* node) { return !is_context_node(host_, node); });
  for (const OrtNode* const& node : nodes) fuse({&node, 1}, /*drops_constants=*/false, claimed);
  return !nodes.empty();
}

bool Provider::should_partition(const OrtGraph* graph, const Circumstances& circumstances) {
  // The host also keeps the EPContext nodes of only one graph, and only writes those of the main one.
  if (options_.context.enable || host_.version() < first_with_distinct_names)
    return circumstances.is_main_graph && !has_kernels_;
  // A cluster inside would keep the node that holds it from joining a larger one.
  return circumstances.is_main_graph || !circumstances.passes_captures ||
         !is_parent_supported(host_, graph, compiler_.setup());
}

void Provider::claim_clusters(const OrtGraph* graph, const PlannedGraph& planned, OrtEpGraphSupportInfo* claimed) {
  const std::vector<const OrtNode*> all = nodes_of(host_, graph);
  std::map<std::string, const OrtNode*> by_output;
  for (const OrtNode* node : all) by_output[first_output_of(host_, node)] = node;
  int64_t clusters = 0;
  for (const Cluster& cluster : planned.plan.clusters) {
    const auto claim = std::make_shared<Claim>(Claim{cluster, planned.entry});
    try {
      if (!cluster.files.empty()) claim->library = compiler_.load(*planned.entry, cluster);
    } catch (const Error& error) {
      log_.warn(fmt::format("ONNX Runtime keeps a cluster of {}, which fails to load: {}",
                            counted(std::ssize(cluster.nodes), "node"), explain(error)));
      continue;
    }
    std::vector<const OrtNode*> nodes;
    for (const std::string& output : cluster.nodes) {
      nodes.push_back(by_output.at(output));
      claims_[output] = claim;
    }
    fuse(nodes, /*drops_constants=*/!options_.checks_constants, claimed);
    ++clusters;
  }
  log_.info(fmt::format("claims {} of {}, in {}", claims_.size(), counted(std::ssize(all), "node"),
                        counted(clusters, "cluster")));
}

void Provider::fuse(std::span<const OrtNode* const> nodes, bool drops_constants, OrtEpGraphSupportInfo* claimed) const {
  const OrtNodeFusionOptions options{ort_api_version, drops_constants};
  host_.call(ort::EpGraphSupportInfo_AddNodesToFuse, claimed, nodes.data(), nodes.size(), &options);
}

std::unique_ptr<Kernel> Provider::make_kernel(const OrtGraph* graph, const OrtNode* fused, OrtNode** context_node) {
  const OrtNode* first = nodes_of(host_, graph).at(0);
  const auto found = claims_.find(first_output_of(host_, first));
  if (found == claims_.end()) {
    return with_context([&] { return "the EPContext node " + quote(host_.get(ort::Node_GetName, first)); },
                        [&] { return load_kernel(graph, first, fused); });
  }
  auto& [cluster, entry, library] = *found->second;
  ClusterCode code{std::move(library), cluster.inputs};
  const std::vector<std::string> given = names_of(host_, inputs_of(host_, fused));
  for (size_t k = 0; k < given.size(); ++k) {
    if (constant_hashes_.contains(given[k])) code.constants.push_back({given[k], k, constant_hashes_.at(given[k])});
  }
  if (!cluster.source.empty()) {
    code.compile_variant = [this, claim = found->second](const std::vector<Sizes>& shapes) {
      return compiler_.variant(*claim->entry, claim->cluster, shapes);
    };
  }
  if (options_.context.enable) {
    *context_node = write_context_node(host_, options_.context, host_.get(ort::Graph_GetModelPath, graph),
                                       host_.get(ort::Node_GetName, fused), cluster, files_of(*entry, cluster));
  }
  return std::make_unique<Kernel>(host_, threads_, std::move(code),
                                  ports_of(fused, input_names(cluster), cluster.outputs));
}

std::unique_ptr<Kernel> Provider::load_kernel(const OrtGraph* graph, const OrtNode* node, const OrtNode* fused) {
  if (!options_.loads_contexts) fail("it holds native code, and the option load_contexts is off");
  if (options_.context.enable) fail("the model is compiled already");
  std::unique_ptr<Library> library =
      load_context_node(host_, options_.context, host_.get(ort::Graph_GetModelPath, graph), node, options_.device_id);
  Ports ports = ports_of(fused, names_of(host_, inputs_of(host_, node)), names_of(host_, outputs_of(host_, node)));
  if (ports.inputs.size() != library->info().input_count || ports.outputs.size() != library->info().output_count)
    fail("its inputs and outputs are not those of its compiled code");
  return std::make_unique<Kernel>(host_, threads_, ClusterCode{std::move(library)}, std::move(ports));
}

Ports Provider::ports_of(const OrtNode* fused, const std::vector<std::string>& inputs,
                         const std::vector<std::string>& outputs) const {
  const auto position_in = [](const std::vector<std::string>& names, const std::string& name) -> std::optional<size_t> {
    const auto found = std::ranges::find(names, name);
    return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
  };
  const std::vector<std::string> given = names_of(host_, inputs_of(host_, fused));
  const std::vector<std::string> wanted = names_of(host_, outputs_of(host_, fused));
  Ports ports;
  for (const std::string& name : inputs) {
    const std::optional<size_t> position = position_in(given, name);
    if (!position) fail("ONNX Runtime does not give a cluster its input {}", quote(name));
    ports.inputs.push_back(position.value());
  }
  for (const std::string& name : outputs) ports.outputs.push_back(position_in(wanted, name));
  for (const std::string& name : wanted) {
    if (!position_in(outputs, name)) fail("ONNX Runtime wants {} of a cluster, which does not give it", quote(name));
  }
  return ports;
}

}  // namespace onnxc::provider
