#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/runtime/interface.h"
#include "compiler/support/tensor.h"

namespace onnxc::backends {

/// A compiled library, opened in this process. Copies share it. Failures are UserErrors that do not name the path.
class LoadedArtifact {
 public:
  /// Works on any CPU of the library's architecture.
  explicit LoadedArtifact(const std::string& path);

  [[nodiscard]] const onnxc_api& api() const { return *api_; }
  [[nodiscard]] const onnxc_model_info& info() const { return *api_->get_info(); }

 private:
  std::shared_ptr<void> library_;
  const onnxc_api* api_ = nullptr;
};

/// A loaded model and one session of it. Failures are UserErrors with the library's message.
class ArtifactSession {
 public:
  explicit ArtifactSession(LoadedArtifact artifact, int64_t threads = 0);

  [[nodiscard]] const LoadedArtifact& artifact() const { return artifact_; }
  [[nodiscard]] onnxc_session* handle() const { return session_.get(); }
  [[nodiscard]] int64_t threads() const { return artifact_.api().get_threads(handle()); }

  /// For a model of plain tensors. Inputs and outputs are in the model's order.
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  /// Copies and allocates nothing.
  void run(std::span<const onnxc_value> inputs, std::span<onnxc_value> outputs);

  void set_profiling(bool enabled);
  [[nodiscard]] std::vector<onnxc_launch_profile> profile() const;

 private:
  LoadedArtifact artifact_;
  std::unique_ptr<onnxc_session, void (*)(onnxc_session*)> session_;
};

/// A copy of an output of the kind ONNXC_TENSOR.
Tensor to_tensor(const onnxc_value& value);
/// A view of `tensor`, which must be aligned and must outlive it.
onnxc_value as_input(const Tensor& tensor, const char* name = nullptr);

}  // namespace onnxc::backends
