#include "backends/runtime/core/model.h"

#include "backends/runtime/core/executor.h"
#include "backends/runtime/core/text.h"

namespace onnxc::runtime {

int64_t threads_to_use(int64_t threads) { return threads != 0 ? threads : min(usable_cpus(), most_threads); }

onnxc_status Model::load(const onnxc_load_options& options, onnxc_error* error) {
  if (const onnxc_status status = choose_flavor(error)) return status;
  if (const onnxc_status status = open_weights(options.weights_path, error)) return status;
  const int64_t device_id = options.device_id != nullptr ? *options.device_id : library_.device_id;
  if (device::is_linked()) {
    if (const onnxc_status status = device::open(*library_.device_code, device_id, &device_.context, error))
      return status;
  } else if (device_id != 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "device %ld was asked for, and the model runs on the CPU", device_id);
  }
  const bool has_loader = flavor_->loader.count != 0;
  if (!has_loader && context() == nullptr) return ONNXC_OK;
  Engine engine;
  if (const onnxc_status status = engine.start(has_loader ? threads_to_use(0) : 1, context(), error)) {
    return status;
  }
  if (const onnxc_status status = upload_weights(engine, error)) return status;
  return has_loader ? run_loader(flavor_->loader[0], engine, error) : ONNXC_OK;
}

onnxc_status Model::choose_flavor(onnxc_error* error) {
  Text missing;
  for (const Flavor& flavor : library_.flavors) {
    missing = Text();
    for (const char* feature : flavor.features) {
      if (!has_feature(feature)) missing.add(" %s", feature);
    }
    flavor_ = &flavor;
    if (*missing.c_str() == '\0') return ONNXC_OK;
  }
  return fail(error, ONNXC_UNSUPPORTED,
              "this CPU lacks instructions that the model needs:%s; compile it again here, or with --mcpu for this CPU",
              missing.c_str());
}

onnxc_status Model::open_weights(const char* path, onnxc_error* error) {
  weights_.host = const_cast<char*>(library_.weights.items);
  if (library_.weights_file != nullptr) {
    if (const onnxc_status status = file_.open(library_, path, error)) return status;
    weights_.host = file_.weights();
  } else if (path != nullptr) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "a file of weights was given, and the library has its weights inside");
  }
  prefer_huge_pages(weights_.host, static_cast<int64_t>(library_.weights.count));
  return ONNXC_OK;
}

onnxc_status Model::upload_weights(Engine& engine, onnxc_error* error) {
  const auto bytes = static_cast<int64_t>(library_.weights.count);
  if (const onnxc_status status =
          engine.reserve(device_weights_, bytes, on_device, Engine::Contents::drop, "", error)) {
    return status;
  }
  weights_.device = device_weights_.pointer().device;
  Sides held = on_host;
  if (const onnxc_status status = engine.transfer(weights_, bytes, held, on_device, error)) return status;
  return engine.finish(error);
}

onnxc_status Model::run_loader(const Program& loader, Engine& engine, onnxc_error* error) {
  Executor executor;
  if (!loaded_.allocate(loader.outputs.count) || !executor.start(loader, engine, weights_)) {
    return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a model");
  }
  for (size_t k = 0; k < loader.outputs.count; ++k) executor.cell(loader.outputs[k].cell) = loaded_[k].memory.pointer();
  onnxc_error cause;
  onnxc_status status = executor.update_sizes(&cause) == ONNXC_OK ? executor.run(&cause) : ONNXC_RUN_FAILED;
  for (size_t k = 0; k < loader.outputs.count && status == ONNXC_OK; ++k) {
    const Port& port = loader.outputs[k];
    Loaded& loaded = loaded_[k];
    loaded.bytes = executor.value(port.bytes);
    for (size_t axis = 0; axis < port.axes.count; ++axis) loaded.shape[axis] = executor.value(port.axes[axis].size);
    Sides held = port.sides;
    status = engine.transfer(loaded.memory.pointer(), loaded.bytes, held, on_both, &cause);
  }
  const onnxc_status finished = engine.finish(status == ONNXC_OK ? &cause : nullptr);
  if (status == ONNXC_OK) status = finished;
  return status == ONNXC_OK ? ONNXC_OK : fail(error, status, "an init operation failed: %s", cause.message);
}

}  // namespace onnxc::runtime
