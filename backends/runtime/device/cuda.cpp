#include "backends/runtime/device/cuda_batch.h"

namespace onnxc::runtime::device {

struct Context {
  cuda::Api api;
  Code code{};
  int ordinal = 0;
  cuda::Device device = 0;
  /// The device's primary context, which CUDA's runtime and so PyTorch use too.
  cuda::Context native = nullptr;
  Array<cuda::Module> modules;
  Array<cuda::Function> functions;
  cuda::Function transfer_kernel = nullptr;
};

/// A download into pinned memory, and where it goes from there.
struct Delivery {
  char* target;
  const char* staged;
  int64_t bytes;
};

struct Queue {
  explicit Queue(Context& context) : context(context), batch(context.api, context.native, context.transfer_kernel) {}

  Context& context;
  cuda::Batch batch;
  cuda::Stream stream = nullptr;
  bool owns_stream = false;
  /// Pinned memory for small transfers. It is handed out from its start again after each wait, so that a run that
  /// repeats has the same addresses.
  char* staging = nullptr;
  int64_t staged_bytes = 0;
  List<Delivery> deliveries;
  /// Whether it has been given work since the last wait.
  bool is_busy = false;
};

namespace {

using Kind = cuda::Command::Kind;

constexpr int64_t staging_capacity = 4 << 20;
/// Above this the driver's own staging, which overlaps its copies with the transfer, is the faster.
constexpr int64_t most_staged_bytes = 1 << 20;

/// Makes the context current, and then gives the thread back the one it had. If that fails, so do the calls meanwhile.
class Current {
 public:
  explicit Current(const Context& context)
      : api_(context.api), pushed_(api_.cuCtxPushCurrent_v2(context.native) == cuda::success) {}
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    cuda::Context popped = nullptr;
    if (pushed_) api_.cuCtxPopCurrent_v2(&popped);
  }

 private:
  const cuda::Api& api_;
  const bool pushed_;
};

onnxc_status check(const Context& context, cuda::Result result, const char* doing, onnxc_error* error) {
  if (result == cuda::success) return ONNXC_OK;
  const char* text = nullptr;
  context.api.cuGetErrorString(result, &text);
  return fail(error, result == cuda::out_of_memory ? ONNXC_OUT_OF_MEMORY : ONNXC_DEVICE_FAILED,
              "CUDA device %d, %s: %s (error %d)", context.ordinal, doing, text == nullptr ? "unknown" : text, result);
}

onnxc_status retain_context(Context& context, int64_t device_id, onnxc_error* error) {
  const cuda::Api& api = context.api;
  int count = 0;
  cuda::Result result = api.cuInit(0);
  if (result == cuda::success) result = api.cuDeviceGetCount(&count);
  if (result != cuda::success && result != cuda::no_device) return check(context, result, "starting the driver", error);
  if (device_id < 0 || device_id >= count) return no_such_device("CUDA", device_id, count, error);
  context.ordinal = static_cast<int>(device_id);
  cuda::Context native = nullptr;
  result = api.cuDeviceGet(&context.device, context.ordinal);
  if (result == cuda::success) result = api.cuDevicePrimaryCtxRetain(&native, context.device);
  if (result == cuda::success) context.native = native;
  return check(context, result, "opening it", error);
}

/// How well an image suits a device; 0 if it cannot run there. A cubin runs on later minor versions only, and on a
/// Jetson not even on those. PTX runs on all later devices, after the driver has compiled it.
int64_t suitability(const char* architecture, int capability, bool is_tegra) {
  constexpr int64_t cubin_bonus = 1 << 20;
  const int64_t version = strtol(strchr(architecture, '_') + 1, nullptr, 10);
  if (version > capability) return 0;
  if (strstr(architecture, "sm_") == nullptr) return version;
  return (is_tegra ? version == capability : version / 10 == capability / 10) ? cubin_bonus + version : 0;
}

void unload_modules(Context& context) {
  for (cuda::Module& module : context.modules) {
    if (module == nullptr) continue;
    const Current current(context);
    context.api.cuModuleUnload(module);
    module = nullptr;
  }
}

onnxc_status load_module(Context& context, uint64_t k, onnxc_error* error) {
  cuda::Module module = nullptr;
  const cuda::Result result = context.api.cuModuleLoadData(&module, context.code.images[k].bytes.items);
  if (result == cuda::success) context.modules[k] = module;
  return check(context, result, "loading the kernels, whose NVRTC may be newer than the driver", error);
}

cuda::Result find_function(const Context& context, const char* name, cuda::Function& function) {
  cuda::Result result = cuda::not_found;
  for (const cuda::Module module : context.modules) {
    if (module != nullptr && result == cuda::not_found)
      result = context.api.cuModuleGetFunction(&function, module, name);
  }
  return result;
}

onnxc_status find_functions(Context& context, onnxc_error* error) {
  if (find_function(context, cuda::transfer_kernel_name, context.transfer_kernel) != cuda::success)
    context.transfer_kernel = nullptr;
  for (uint64_t k = 0; k < context.code.kernels.count; ++k) {
    const KernelSymbol& symbol = context.code.kernels[k];
    if (symbol.name == nullptr) continue;
    cuda::Result result = find_function(context, symbol.name, context.functions[k]);
    if (result == cuda::success && symbol.shared_bytes > 0) {
      result = context.api.cuFuncSetAttribute(context.functions[k], cuda::most_dynamic_shared_bytes,
                                              static_cast<int>(symbol.shared_bytes));
    }
    if (result != cuda::success) return check(context, result, symbol.name, error);
  }
  return ONNXC_OK;
}

/// Tries the architectures from the best on. A driver that loads lazily refuses a cubin only when a kernel is looked
/// up.
onnxc_status load_kernels(Context& context, onnxc_error* error) {
  const Current current(context);
  const Table<Image>& images = context.code.images;
  if (images.count == 0) return ONNXC_OK;
  if (!context.modules.allocate(images.count) || !context.functions.allocate(context.code.kernels.count)) {
    return no_host_memory(error);
  }
  const int capability = cuda::capability_of(context.api, context.device);
  int integrated = 0;
  context.api.cuDeviceGetAttribute(&integrated, cuda::is_integrated, context.device);
  const auto rank = [&](const Image& image) { return suitability(image.architecture, capability, integrated != 0); };
  onnxc_error last;
  onnxc_status status = fail(&last, ONNXC_UNSUPPORTED,
                             "CUDA device %d is older than the model's %s; compile with --backend-option arch=sm_%d",
                             context.ordinal, images[0].architecture, capability);
  for (int64_t tried = INT64_MAX; status != ONNXC_OK && status != ONNXC_OUT_OF_MEMORY;) {
    int64_t best = 0;
    for (const Image& image : images) best = rank(image) < tried ? max(best, rank(image)) : best;
    if (best == 0) break;
    tried = best;
    unload_modules(context);
    status = ONNXC_OK;
    for (uint64_t k = 0; k < images.count && status == ONNXC_OK; ++k) {
      if (rank(images[k]) == best) status = load_module(context, k, &last);
    }
    if (status == ONNXC_OK) status = find_functions(context, &last);
  }
  return status == ONNXC_OK ? status : fail(error, status, "%s", last.message);
}

onnxc_status start_queue(Queue& queue, cuda::Stream stream, onnxc_error* error) {
  const Context& context = queue.context;
  const Current current(context);
  if (stream == nullptr) {
    // Callers who never think of streams fill their buffers on the default one, which this one waits for.
    queue.owns_stream = true;
    return check(context, context.api.cuStreamCreate(&queue.stream, cuda::waits_for_default_stream), "a stream", error);
  }
  queue.stream = stream;
  cuda::Context owner = nullptr;
  if (context.api.cuStreamGetCtx(stream, &owner) == cuda::success && owner == context.native) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "the stream is not of the primary context of CUDA device %d",
              context.ordinal);
}

/// Submits what is held back, and then copies to or from memory that may not be pinned, which no graph can.
template <class Copy>
onnxc_status copy_directly(Queue& queue, Copy copy, char* target, const char* source, int64_t bytes,
                           onnxc_error* error) {
  const Current current(queue.context);
  queue.is_busy = true;
  const cuda::Result result = queue.batch.submit(queue.stream);
  return check(queue.context, result == cuda::success ? copy(target, source, bytes, queue.stream) : result, "running",
               error);
}

onnxc_status after_adding(Queue& queue, bool added, onnxc_error* error) {
  if (!added) return no_host_memory(error);
  queue.is_busy = true;
  if (!queue.batch.has_work_due()) return ONNXC_OK;
  const Current current(queue.context);
  return check(queue.context, queue.batch.submit_due(queue.stream), "running", error);
}

/// Pinned memory until the next wait, or null.
char* stage(Queue& queue, int64_t bytes) {
  if (bytes > most_staged_bytes || queue.staged_bytes + bytes > staging_capacity) return nullptr;
  if (queue.staging == nullptr) {
    const Current current(queue.context);
    char* pinned = nullptr;
    if (queue.context.api.cuMemAllocHost_v2(&pinned, staging_capacity) != cuda::success) return nullptr;
    queue.staging = pinned;
  }
  char* place = queue.staging + queue.staged_bytes;
  queue.staged_bytes += round_up(bytes, cache_line);
  return place;
}

}  // namespace

bool is_linked() { return true; }

onnxc_status open(const Code& code, int64_t device_id, Context** context, onnxc_error* error) {
  auto* made = create<Context>();
  if (made == nullptr) return no_host_memory(error);
  made->code = code;
  onnxc_status status =
      open_driver(cuda::library_name, "this model needs NVIDIA's driver for CUDA 12 or later", made->api, error);
  if (status == ONNXC_OK) status = retain_context(*made, device_id, error);
  if (status == ONNXC_OK) status = load_kernels(*made, error);
  if (status == ONNXC_OK) {
    *context = made;
  } else {
    close(made);
  }
  return status;
}

void close(Context* context) {
  unload_modules(*context);
  if (context->native != nullptr) context->api.cuDevicePrimaryCtxRelease_v2(context->device);
  destroy(context);
}

void* native_context(const Context* context) { return context->native; }

onnxc_status allocate(Context* context, int64_t bytes, char** address, onnxc_error* error) {
  const Current current(*context);
  char* made = nullptr;
  const cuda::Result result = context->api.cuMemAlloc_v2(&made, bytes);
  if (result == cuda::success) *address = made;
  return check(*context, result, Text().add("allocating %ld bytes", bytes).c_str(), error);
}

void release(Context* context, char* address) {
  const Current current(*context);
  context->api.cuMemFree_v2(address);
}

onnxc_status create_queue(Context* context, void* stream, Queue** queue, onnxc_error* error) {
  auto* made = create<Queue>(*context);
  if (made == nullptr) return no_host_memory(error);
  const onnxc_status status = start_queue(*made, static_cast<cuda::Stream>(stream), error);
  if (status == ONNXC_OK) {
    *queue = made;
  } else {
    destroy(made);
  }
  return status;
}

void free_queue(Queue* queue) {
  finish(queue, nullptr);
  const Current current(queue->context);
  queue->batch.release();
  if (queue->staging != nullptr) queue->context.api.cuMemFreeHost(queue->staging);
  if (queue->owns_stream) queue->context.api.cuStreamDestroy_v2(queue->stream);
  destroy(queue);
}

onnxc_status borrow(Queue* queue, const void* native, int64_t bytes, char** address, onnxc_error* error) {
  const Context& context = queue->context;
  const Current current(context);
  const auto is_on_device = [&](const char* byte) {
    int ordinal = -1;
    return context.api.cuPointerGetAttribute(&ordinal, cuda::pointer_device, byte) == cuda::success &&
           ordinal == context.ordinal;
  };
  *address = static_cast<char*>(const_cast<void*>(native));
  // A buffer may span allocations, as PyTorch's do, so only its ends can be checked.
  if (bytes == 0 || (is_on_device(*address) && is_on_device(*address + bytes - 1))) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "the %ld bytes at %p are not memory of CUDA device %d", bytes, native,
              context.ordinal);
}

void forget_borrowed(Queue* /*queue*/) {}

onnxc_status launch(Queue* queue, const Call& call, onnxc_error* error) {
  const Context& context = queue->context;
  const KernelSymbol& symbol = context.code.kernels[call.kernel];
  if (call.blocks[0] > INT32_MAX || max(call.blocks[1], call.blocks[2]) > UINT16_MAX) {
    return fail(error, ONNXC_UNSUPPORTED, "%s needs %s blocks, more than CUDA can launch", symbol.name,
                Text().add_shape(call.blocks, 3).c_str());
  }
  return after_adding(*queue, queue->batch.add_launch(context.functions[call.kernel], symbol, call), error);
}

onnxc_status copy(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error) {
  if (target == source) return ONNXC_OK;
  return after_adding(*queue, queue->batch.add_transfer(Kind::copy, target, source, bytes), error);
}

onnxc_status clear(Queue* queue, char* target, int64_t bytes, onnxc_error* error) {
  return after_adding(*queue, queue->batch.add_transfer(Kind::clear, target, nullptr, bytes), error);
}

onnxc_status upload(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error) {
  if (char* staged = stage(*queue, bytes)) {
    memcpy(staged, source, bytes);
    return after_adding(*queue, queue->batch.add_transfer(Kind::upload, target, staged, bytes), error);
  }
  const onnxc_status status =
      copy_directly(*queue, queue->context.api.cuMemcpyHtoDAsync_v2, target, source, bytes, error);
  // If the caller has pinned the source, the driver reads it only later. Hence the wait.
  return status == ONNXC_OK ? finish(queue, error) : status;
}

onnxc_status download(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error) {
  char* staged = queue->deliveries.make_room(1) ? stage(*queue, bytes) : nullptr;
  if (staged == nullptr)
    return copy_directly(*queue, queue->context.api.cuMemcpyDtoHAsync_v2, target, source, bytes, error);
  const onnxc_status status =
      after_adding(*queue, queue->batch.add_transfer(Kind::download, staged, source, bytes), error);
  if (status == ONNXC_OK) *queue->deliveries.extend(1) = {target, staged, bytes};
  return status;
}

onnxc_status finish(Queue* queue, onnxc_error* error) {
  if (!queue->is_busy) return ONNXC_OK;
  const Current current(queue->context);
  const cuda::Result submitted = queue->batch.submit(queue->stream);
  const cuda::Result waited = queue->context.api.cuStreamSynchronize(queue->stream);
  const cuda::Result result = submitted == cuda::success ? waited : submitted;
  if (result == cuda::success) {
    for (const auto& [target, staged, bytes] : queue->deliveries) memcpy(target, staged, bytes);
  }
  queue->batch.note_wait();
  queue->deliveries.clear();
  queue->staged_bytes = 0;
  queue->is_busy = false;
  return check(queue->context, result, "running", error);
}

}  // namespace onnxc::runtime::device
