#include "backends/runtime/device/device.h"
#include "backends/runtime/device/driver.h"
#include "backends/runtime/device/opencl_api.h"

namespace onnxc::runtime::device {
namespace {

namespace cl = opencl;

struct Place {
  cl::Buffer buffer = nullptr;
  int64_t offset = 0;
};

/// OpenCL has handles and no addresses. So an address is made up: a place in this table, above an offset.
class BufferTable {
 public:
  static constexpr int offset_bits = 40;

  /// Null if there is no room. A borrower gets one address for one buffer, so that overlaps show.
  char* add(cl::Buffer buffer, const Queue* borrower) {
    const Lock lock(mutex_);
    Entry* entry = nullptr;
    for (Entry& other : entries_) {
      if (other.buffer == buffer && other.borrower == borrower) return address_of(other);
      if (other.buffer == nullptr) entry = &other;
    }
    if (entry == nullptr && entries_.size() < most_entries) entry = entries_.extend(1);
    if (entry == nullptr) return nullptr;
    *entry = {buffer, borrower};
    return address_of(*entry);
  }

  Place find(const void* address) {
    if (address == nullptr) return {};
    const Lock lock(mutex_);
    return {entry_of(address).buffer, reinterpret_cast<int64_t>(address) & ((int64_t{1} << offset_bits) - 1)};
  }

  cl::Buffer remove(const char* address) {
    const Lock lock(mutex_);
    const cl::Buffer buffer = entry_of(address).buffer;
    entry_of(address) = {};
    return buffer;
  }

  void remove_all_of(const Queue* borrower) {
    const Lock lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.borrower == borrower) entry = {};
    }
  }

 private:
  /// No host address has this bit.
  static constexpr int64_t mark = int64_t{1} << 62;
  static constexpr int64_t most_entries = mark >> offset_bits;

  struct Entry {
    cl::Buffer buffer;
    const Queue* borrower;
  };

  struct Lock {
    explicit Lock(Mutex& mutex) : held(mutex) { pthread_mutex_lock(&held); }
    ~Lock() { pthread_mutex_unlock(&held); }
    Mutex& held;
  };

  char* address_of(const Entry& entry) const {
    return reinterpret_cast<char*>(mark | (&entry - entries_.begin()) << offset_bits);
  }
  Entry& entry_of(const void* address) const {
    return entries_[(reinterpret_cast<int64_t>(address) - mark) >> offset_bits];
  }

  Mutex mutex_{};
  List<Entry> entries_;
};

}  // namespace

struct Context {
  cl::Api api;
  Code code{};
  cl::Device device = nullptr;
  cl::Context native = nullptr;
  Array<cl::Program> programs;
  BufferTable buffers;
};

struct Queue {
  Context& context;
  cl::Queue native = nullptr;
  /// Made at their first launch. Queues cannot share them, because they hold their arguments.
  Array<cl::Kernel> kernels;
};

namespace {

onnxc_status check(int32_t code, const char* doing, onnxc_error* error) {
  if (code == cl::success) return ONNXC_OK;
  if (code == cl::allocation_failure || code == cl::out_of_host_memory) {
    return fail(error, ONNXC_OUT_OF_MEMORY, "the OpenCL device has too little memory for %s", doing);
  }
  return fail(error, ONNXC_DEVICE_FAILED, "OpenCL reported error %d for %s", code, doing);
}

onnxc_status create_context(Context& context, int64_t device_id, onnxc_error* error) {
  intptr_t properties[] = {cl::context_platform, 0, 0};
  int64_t count = 0;
  cl::for_each_device(context.api, [&](cl::Platform platform, cl::Device device) {
    if (count++ != device_id) return;
    properties[1] = reinterpret_cast<intptr_t>(platform);
    context.device = device;
  });
  if (context.device == nullptr) return no_such_device("OpenCL", device_id, count, error);
  int32_t code = cl::success;
  context.native = context.api.clCreateContext(properties, 1, &context.device, nullptr, nullptr, &code);
  return check(code, "a context", error);
}

onnxc_status report_build_log(const Context& context, cl::Program program, int32_t code, onnxc_error* error) {
  const auto read_log = [&](size_t capacity, char* text, size_t* size) {
    return context.api.clGetProgramBuildInfo(program, context.device, cl::program_build_log, capacity, text, size);
  };
  size_t size = 0;
  Array<char> log;
  if (read_log(0, nullptr, &size) != cl::success || !log.allocate(size + 1)) return check(code, "a build", error);
  read_log(size, log.begin(), nullptr);
  return fail(error, ONNXC_DEVICE_FAILED, "the OpenCL device cannot build the kernels (error %d): %s", code,
              log.begin());
}

onnxc_status build_programs(Context& context, onnxc_error* error) {
  const cl::Api& api = context.api;
  uint64_t features = 0;
  api.clGetDeviceInfo(context.device, cl::device_float_features, sizeof features, &features, nullptr);
  // Without -w, some drivers print warnings.
  const char* options = (features & cl::exact_divide_and_sqrt) != 0
                            ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                            : "-cl-std=CL1.2 -w";
  if (!context.programs.allocate(context.code.images.count)) return no_host_memory(error);
  for (uint64_t k = 0; k < context.code.images.count; ++k) {
    const char* text = context.code.images[k].bytes.items;
    int32_t code = cl::success;
    context.programs[k] = api.clCreateProgramWithSource(context.native, 1, &text, nullptr, &code);
    if (code != cl::success) return check(code, "a program", error);
    code = api.clBuildProgram(context.programs[k], 1, &context.device, options, nullptr, nullptr);
    if (code != cl::success) return report_build_log(context, context.programs[k], code, error);
  }
  return ONNXC_OK;
}

onnxc_status adopt_stream(Queue& queue, cl::Queue stream, onnxc_error* error) {
  const cl::Api& api = queue.context.api;
  void* owner = nullptr;
  uint64_t properties = 0;
  api.clGetCommandQueueInfo(stream, cl::queue_context, sizeof owner, static_cast<void*>(&owner), nullptr);
  api.clGetCommandQueueInfo(stream, cl::queue_properties, sizeof properties, &properties, nullptr);
  if (owner != queue.context.native || (properties & cl::queue_out_of_order) != 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "the stream must be an in-order command queue of the model's context");
  }
  const int32_t code = api.clRetainCommandQueue(stream);
  if (code == cl::success) queue.native = stream;
  return check(code, "the caller's command queue", error);
}

onnxc_status start_queue(Queue& queue, void* stream, onnxc_error* error) {
  const Context& context = queue.context;
  if (!queue.kernels.allocate(context.code.kernels.count)) return no_host_memory(error);
  if (stream != nullptr) return adopt_stream(queue, static_cast<cl::Queue>(stream), error);
  int32_t code = cl::success;
  queue.native = context.api.clCreateCommandQueue(context.native, context.device, 0, &code);
  return check(code, "a command queue", error);
}

int32_t create_kernel(const Context& context, const char* name, cl::Kernel& kernel) {
  int32_t code = cl::success;
  for (const cl::Program program : context.programs) {
    kernel = context.api.clCreateKernel(program, name, &code);
    if (kernel != nullptr) break;
  }
  return code;
}

int32_t set_arguments(Context& context, cl::Kernel kernel, const Call& call) {
  int32_t code = cl::success;
  uint32_t index = 0;
  const auto pass = [&]<class T>(const T& value) {
    if (code == cl::success) code = context.api.clSetKernelArg(kernel, index++, sizeof(T), &value);
  };
  const auto pass_address = [&](const void* address) {
    const Place place = context.buffers.find(address);
    pass(place.buffer);
    pass(place.offset);
  };
  for (const void* buffer : call.buffers) pass_address(buffer);
  pass_address(call.scratch);
  pass_address(call.failure);
  for (const int64_t scalar : call.scalars) pass(scalar);
  pass(call.first_failure);
  return code;
}

}  // namespace

bool is_linked() { return true; }

onnxc_status open(const Code& code, int64_t device_id, Context** context, onnxc_error* error) {
  auto* made = create<Context>();
  if (made == nullptr) return no_host_memory(error);
  made->code = code;
  onnxc_status status =
      open_driver(cl::library_name, "this model needs the loader and a driver of OpenCL 1.2", made->api, error);
  if (status == ONNXC_OK) status = create_context(*made, device_id, error);
  if (status == ONNXC_OK) status = build_programs(*made, error);
  if (status == ONNXC_OK) {
    *context = made;
  } else {
    close(made);
  }
  return status;
}

void close(Context* context) {
  for (const cl::Program program : context->programs) {
    if (program != nullptr) context->api.clReleaseProgram(program);
  }
  if (context->native != nullptr) context->api.clReleaseContext(context->native);
  destroy(context);
}

void* native_context(const Context* context) { return context->native; }

onnxc_status allocate(Context* context, int64_t bytes, char** address, onnxc_error* error) {
  int32_t code = cl::invalid_buffer_size;
  cl::Buffer buffer = nullptr;
  if (bytes >> BufferTable::offset_bits == 0) {
    buffer = context->api.clCreateBuffer(context->native, cl::buffer_read_write, bytes, nullptr, &code);
  }
  if (buffer == nullptr) {
    return check(code == cl::invalid_buffer_size ? cl::allocation_failure : code,
                 Text().add("a buffer of %ld bytes", bytes).c_str(), error);
  }
  *address = context->buffers.add(buffer, nullptr);
  if (*address != nullptr) return ONNXC_OK;
  context->api.clReleaseMemObject(buffer);
  return no_host_memory(error);
}

void release(Context* context, char* address) { context->api.clReleaseMemObject(context->buffers.remove(address)); }

onnxc_status create_queue(Context* context, void* stream, Queue** queue, onnxc_error* error) {
  auto* made = create<Queue>(*context);
  if (made == nullptr) return no_host_memory(error);
  const onnxc_status status = start_queue(*made, stream, error);
  if (status == ONNXC_OK) {
    *queue = made;
  } else {
    destroy(made);
  }
  return status;
}

void free_queue(Queue* queue) {
  const cl::Api& api = queue->context.api;
  api.clFinish(queue->native);
  forget_borrowed(queue);
  for (const cl::Kernel kernel : queue->kernels) {
    if (kernel != nullptr) api.clReleaseKernel(kernel);
  }
  api.clReleaseCommandQueue(queue->native);
  destroy(queue);
}

onnxc_status borrow(Queue* queue, const void* native, int64_t bytes, char** address, onnxc_error* error) {
  Context& context = queue->context;
  const auto buffer = static_cast<cl::Buffer>(const_cast<void*>(native));
  void* owner = nullptr;
  int64_t size = 0;
  context.api.clGetMemObjectInfo(buffer, cl::buffer_context, sizeof owner, static_cast<void*>(&owner), nullptr);
  context.api.clGetMemObjectInfo(buffer, cl::buffer_bytes, sizeof size, &size, nullptr);
  if (owner != context.native) return fail(error, ONNXC_INVALID_ARGUMENT, "a cl_mem is not of the model's context");
  if (size < bytes) return fail(error, ONNXC_INVALID_ARGUMENT, "a cl_mem holds %ld bytes and needs %ld", size, bytes);
  *address = context.buffers.add(buffer, queue);
  return *address == nullptr ? no_host_memory(error) : ONNXC_OK;
}

void forget_borrowed(Queue* queue) { queue->context.buffers.remove_all_of(queue); }

onnxc_status launch(Queue* queue, const Call& call, onnxc_error* error) {
  Context& context = queue->context;
  const KernelSymbol& symbol = context.code.kernels[call.kernel];
  cl::Kernel& kernel = queue->kernels[call.kernel];
  int32_t code = kernel == nullptr ? create_kernel(context, symbol.name, kernel) : cl::success;
  if (code == cl::success) code = set_arguments(context, kernel, call);
  const size_t local[] = {symbol.threads_per_block, 1, 1};
  size_t global[3];
  for (int axis = 0; axis < 3; ++axis) global[axis] = call.blocks[axis] * local[axis];
  if (code == cl::success) {
    code = context.api.clEnqueueNDRangeKernel(queue->native, kernel, 3, nullptr, global, local, 0, nullptr, nullptr);
  }
  if (code != cl::invalid_work_group_size) return check(code, symbol.name, error);
  return fail(error, ONNXC_UNSUPPORTED, "the OpenCL device cannot run %s in groups of %zu", symbol.name, local[0]);
}

onnxc_status copy(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error) {
  if (target == source) return ONNXC_OK;
  const Place to = queue->context.buffers.find(target);
  const Place from = queue->context.buffers.find(source);
  return check(queue->context.api.clEnqueueCopyBuffer(queue->native, from.buffer, to.buffer, from.offset, to.offset,
                                                      bytes, 0, nullptr, nullptr),
               "a copy", error);
}

onnxc_status clear(Queue* queue, char* target, int64_t bytes, onnxc_error* error) {
  const Place to = queue->context.buffers.find(target);
  const char zero = 0;
  return check(
      queue->context.api.clEnqueueFillBuffer(queue->native, to.buffer, &zero, 1, to.offset, bytes, 0, nullptr, nullptr),
      "a fill", error);
}

onnxc_status upload(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error) {
  const Place to = queue->context.buffers.find(target);
  return check(queue->context.api.clEnqueueWriteBuffer(queue->native, to.buffer, /*blocking=*/1, to.offset, bytes,
                                                       source, 0, nullptr, nullptr),
               "an upload", error);
}

onnxc_status download(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error) {
  const Place from = queue->context.buffers.find(source);
  return check(queue->context.api.clEnqueueReadBuffer(queue->native, from.buffer, /*blocking=*/0, from.offset, bytes,
                                                      target, 0, nullptr, nullptr),
               "a download", error);
}

onnxc_status finish(Queue* queue, onnxc_error* error) {
  return check(queue->context.api.clFinish(queue->native), "a run", error);
}

}  // namespace onnxc::runtime::device
