#pragma once

#include "backends/runtime/core/engine.h"
#include "backends/runtime/core/weights_file.h"

namespace onnxc::runtime {

/// What all sessions share: the weights, the device and the results of the init operations.
class Model {
 public:
  /// A result of the init operations. It is on both sides.
  struct Loaded {
    Mirror memory;
    int64_t bytes;
    int64_t shape[most_axes];
  };

  explicit Model(const Library& library) : library_(library) {}
  onnxc_status load(const onnxc_load_options& options, onnxc_error* error);

  [[nodiscard]] const Library& library() const { return library_; }
  [[nodiscard]] const Flavor& flavor() const { return *flavor_; }
  [[nodiscard]] device::Context* context() const { return device_.context; }
  [[nodiscard]] const Pointer& weights() const { return weights_; }
  [[nodiscard]] Loaded& loaded(size_t k) const { return loaded_[k]; }

 private:
  struct Device {
    Device() = default;
    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    ~Device() {
      if (context != nullptr) device::close(context);
    }
    device::Context* context = nullptr;
  };

  onnxc_status choose_flavor(onnxc_error* error);
  onnxc_status open_weights(const char* path, onnxc_error* error);
  onnxc_status upload_weights(Engine& engine, onnxc_error* error);
  onnxc_status run_loader(const Program& loader, Engine& engine, onnxc_error* error);

  const Library& library_;
  const Flavor* flavor_ = nullptr;
  /// Before all that holds memory of the device.
  Device device_;
  WeightsFile file_;
  Mirror device_weights_;
  Pointer weights_{};
  Array<Loaded> loaded_;
};

/// `threads`, or for zero the CPUs that the caller may use.
int64_t threads_to_use(int64_t threads);

}  // namespace onnxc::runtime
