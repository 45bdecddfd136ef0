#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "tools/provider/messages.h"
#include "tools/provider/plugin/library.h"

namespace onnxc::provider {

/// Compiles a cluster for inputs of other shapes.
using CompileVariant = std::function<std::unique_ptr<Library>(const std::vector<Sizes>& shapes)>;

/// A constant that was compiled in, and that the host also passes to each run.
struct CompiledConstant {
  std::string name;
  /// Among the inputs of the host's node.
  size_t position = 0;
  std::string hash;
};

std::string hash_of(const Tensor& tensor);

/// The code of one cluster.
struct ClusterCode {
  /// For inputs as `declared` says; null if one of those has no rank.
  std::unique_ptr<Library> library;
  std::vector<ClusterInput> declared;
  /// Null if the host lets no other shapes through.
  CompileVariant compile_variant;
  std::vector<CompiledConstant> constants;
};

/// What the host runs in place of a cluster.
///
/// The shapes that a cluster was compiled for are guesses where the host does not know them, as after a custom
/// operator, and those that a model declares for inner values may be stale. So each run checks them, and the first that
/// meets others compiles a variant.
class Kernel : public OrtNodeComputeInfo {
 public:
  Kernel(const Host& host, HostThreads& threads, ClusterCode code, Ports ports);

 private:
  void check_constants(const OrtKernelContext* context);
  Library& library_for(const OrtKernelContext* context);

  const Host& host_;
  HostThreads& threads_;
  const ClusterCode code_;
  const Ports ports_;
  std::atomic<bool> has_checked_constants_ = false;
  std::mutex mutex_;
  std::map<std::vector<Sizes>, std::unique_ptr<Library>> variants_;
};

}  // namespace onnxc::provider
