#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tools/provider/plugin/compiler.h"
#include "tools/provider/plugin/kernel.h"
#include "tools/provider/plugin/session_options.h"

namespace onnxc::provider {

/// The execution provider of one of the host's sessions.
///
/// The host asks which nodes of a graph it takes, and then has those compiled. By then it can no longer take a cluster
/// back, so clusters are compiled and loaded when it first asks. It asks about subgraphs before the graphs around them.
class Provider : public OrtEp {
 public:
  /// Throws UsageError for wrong options.
  Provider(const Host& host, const OrtLogger* logger, std::string program, SessionOptions options);

 private:
  struct Claim {
    Cluster cluster;
    std::shared_ptr<const CacheEntry> entry;
    /// Null if the cluster waits for its first run.
    std::unique_ptr<Library> library;
  };

  void claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* claimed);
  bool claim_context_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* claimed) const;
  bool should_partition(const OrtGraph* graph, const Circumstances& circumstances);
  void claim_clusters(const OrtGraph* graph, const PlannedGraph& planned, OrtEpGraphSupportInfo* claimed);
  void fuse(std::span<const OrtNode* const> nodes, bool drops_constants, OrtEpGraphSupportInfo* claimed) const;
  std::unique_ptr<Kernel> make_kernel(const OrtGraph* graph, const OrtNode* fused, OrtNode** context_node);
  std::unique_ptr<Kernel> load_kernel(const OrtGraph* graph, const OrtNode* node, const OrtNode* fused);
  [[nodiscard]] Ports ports_of(const OrtNode* fused, const std::vector<std::string>& inputs,
                               const std::vector<std::string>& outputs) const;

  const Host& host_;
  const Log log_;
  const SessionOptions options_;
  Compiler compiler_;
  HostThreads threads_;
  /// The clusters of the graph that the host asked about last, under each of their nodes.
  std::map<std::string, std::shared_ptr<Claim>> claims_;
  /// Those of that graph, by name.
  std::map<std::string, std::string> constant_hashes_;
  bool has_kernels_ = false;
};

}  // namespace onnxc::provider
