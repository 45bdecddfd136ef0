#pragma once

#include <memory>
#include <optional>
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
  /// Whether api() and info() have the fields of version 2 of the interface.
  [[nodiscard]] bool has_version_2() const { return api_->struct_size > offsetof(onnxc_api, load_with); }
  [[nodiscard]] size_t state_count() const { return has_version_2() ? info().state_count : 0; }

 private:
  std::shared_ptr<void> library_;
  const onnxc_api* api_ = nullptr;
};

/// A loaded model and one session of it. Failures are UserErrors with the library's message.
class ArtifactSession {
 public:
  /// Without a `device_id`, it takes the device that the model was compiled for.
  explicit ArtifactSession(LoadedArtifact artifact, int64_t threads = 0, std::optional<int64_t> device_id = {});

  [[nodiscard]] const LoadedArtifact& artifact() const { return artifact_; }
  [[nodiscard]] onnxc_session* handle() const { return session_.get(); }
  [[nodiscard]] int64_t threads() const { return artifact_.api().get_threads(handle()); }

  /// For a model of plain tensors. Inputs and outputs are in the model's order.
  std::vector<Tensor> run(std::span<const Tensor> inputs);
  /// Copies and allocates nothing.
  void run(std::span<const onnxc_value> inputs, std::span<onnxc_value> outputs);

  // On a library of version 1, which has no state, these do nothing.
  void reset_state();
  void rewind_state(int64_t length);
  [[nodiscard]] int64_t state_length() const;
  /// In the model's order.
  std::vector<Tensor> get_state();
  void set_state(std::span<const Tensor> states);
  void set_trace(onnxc_trace_function function, void* context);

  /// The next run is the first under this seed. Does nothing on a library before version 3, whose numbers are fixed.
  void set_seed(uint64_t seed);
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
