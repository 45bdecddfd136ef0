#include "backends/runtime/core/engine.h"

#include "backends/runtime/core/text.h"

// Defined only in a program that is built with ThreadSanitizer.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void sanitizer_acquire(void* address) asm("__tsan_acquire");
[[gnu::weak, gnu::visibility("default")]] void sanitizer_release(void* address) asm("__tsan_release");
}

namespace onnxc::runtime {
namespace {

constexpr int64_t bytes_per_copy_task = 4096;
constexpr int64_t copied_bytes_per_cycle = 16;
/// Growing stops the device, and moves addresses that its graphs hold. Memory that is likely to grow gets at least this
/// much, which holds the masks of many thousand decoding steps.
constexpr int64_t least_growing_bytes = 256 << 10;

int32_t copy_kernel(void* const* buffers, const int64_t* scalars, int64_t first_task, int64_t end_task, void*) {
  const int64_t first = first_task * bytes_per_copy_task;
  const int64_t end = min(end_task * bytes_per_copy_task, scalars[0]);
  memcpy(static_cast<char*>(buffers[1]) + first, static_cast<const char*>(buffers[0]) + first, end - first);
  return 0;
}

/// ThreadSanitizer sees the kernels' calls of memcpy but not the pool's atomics, so it is told of the order.
int32_t announced_kernel(void* const* buffers, const int64_t*, int64_t first_task, int64_t end_task, void* scratch) {
  const TaskSet& work = *static_cast<const TaskSet*>(buffers[0]);
  sanitizer_acquire(buffers[1]);
  const int32_t failure = work.kernel(work.buffers, work.scalars, first_task, end_task, scratch);
  sanitizer_release(buffers[1]);
  return failure;
}

onnxc_status no_memory(onnxc_error* error, int64_t bytes, const char* purpose) {
  return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate %ld bytes for %s", bytes, purpose);
}

}  // namespace

void Mirror::release_device() {
  if (device_ != nullptr) device::release(context_, device_);
  device_ = nullptr;
  device_bytes_ = 0;
}

Engine::~Engine() {
  if (queue_ != nullptr) device::free_queue(queue_);
}

onnxc_status Engine::start(int64_t threads, device::Context* context, onnxc_error* error) {
  if (!pool_.start(threads)) return fail(error, ONNXC_OUT_OF_MEMORY, "cannot start %ld threads", threads);
  context_ = context;
  if (context == nullptr) return ONNXC_OK;
  if (const onnxc_status status = set_stream(nullptr, error)) return status;
  if (const onnxc_status status = grow_device(failure_, device::status_bytes, Contents::drop, error)) return status;
  return device::clear(queue_, failure_.device_, device::status_bytes, error);
}

onnxc_status Engine::set_stream(void* stream, onnxc_error* error) {
  if (context_ == nullptr) return fail(error, ONNXC_INVALID_ARGUMENT, "a model that runs on the CPU takes no stream");
  // A queue keeps what it has learned about the runs, such as CUDA graphs.
  if (queue_ != nullptr && stream == stream_) return ONNXC_OK;
  device::Queue* queue = nullptr;
  if (const onnxc_status status = device::create_queue(context_, stream, &queue, error)) return status;
  if (queue_ != nullptr) device::free_queue(queue_);
  queue_ = queue;
  stream_ = stream;
  return ONNXC_OK;
}

onnxc_status Engine::reserve(Mirror& mirror, int64_t bytes, Sides sides, Contents contents, const char* purpose,
                             onnxc_error* error) {
  if ((sides & on_host) != 0) {
    const bool reserved = contents == Contents::keep ? mirror.host_.reserve(bytes) : mirror.host_.reserve_fresh(bytes);
    if (!reserved) return no_memory(error, bytes, purpose);
  }
  const bool fits = queue_ == nullptr || (sides & on_device) == 0 || bytes <= mirror.device_bytes_;
  return fits ? ONNXC_OK : grow_device(mirror, bytes, contents, error);
}

onnxc_status Engine::grow_device(Mirror& mirror, int64_t bytes, Contents contents, onnxc_error* error) {
  const bool may_grow = mirror.device_ != nullptr || &mirror == &arena_ || &mirror == &scratch_;
  const int64_t generous = may_grow ? max(least_growing_bytes, mirror.device_bytes_ + mirror.device_bytes_ / 2) : 0;
  if (mirror.device_ != nullptr && contents == Contents::drop) {
    if (const onnxc_status status = finish(error)) return status;
    mirror.release_device();
  }
  char* grown = nullptr;
  if (generous > bytes && device::allocate(context_, generous, &grown, nullptr) == ONNXC_OK) {
    bytes = generous;
  } else if (const onnxc_status status = device::allocate(context_, bytes, &grown, error)) {
    return status;
  }
  onnxc_status status = ONNXC_OK;
  if (mirror.device_ != nullptr) {
    status = device::copy(queue_, grown, mirror.device_, mirror.device_bytes_, error);
    if (const onnxc_status finished = finish(error)) status = finished;
    mirror.release_device();
  }
  mirror.context_ = context_;
  mirror.device_ = grown;
  mirror.device_bytes_ = bytes;
  return status;
}

onnxc_status Engine::copy(const Pointer& target, const Pointer& source, int64_t bytes, Sides sides,
                          onnxc_error* error) {
  if (bytes <= 0) return ONNXC_OK;
  const bool copies_on_host = (sides & on_host) != 0 && target.host != source.host;
  if (copies_on_host && bytes <= bytes_per_copy_task) {
    memcpy(target.host, source.host, bytes);
  } else if (copies_on_host) {
    void* const buffers[] = {source.host, target.host};
    const int64_t tasks = (bytes - 1) / bytes_per_copy_task + 1;
    run({copy_kernel, buffers, &bytes, tasks, nullptr, 0}, bytes / copied_bytes_per_cycle);
  }
  if (queue_ == nullptr || (sides & on_device) == 0 || target.device == source.device) return ONNXC_OK;
  return device::copy(queue_, target.on_device(), source.on_device(), bytes, error);
}

onnxc_status Engine::transfer(const Pointer& memory, int64_t bytes, Sides& held, Sides wanted, onnxc_error* error) {
  const Sides before = held;
  onnxc_status status = start_transfer(memory, bytes, held, wanted, error);
  if (status == ONNXC_OK && (wanted & ~before & on_host) != 0) status = finish(error);
  if (status != ONNXC_OK) held = before;
  return status;
}

onnxc_status Engine::start_transfer(const Pointer& memory, int64_t bytes, Sides& held, Sides wanted,
                                    onnxc_error* error) {
  const Sides missing = wanted & ~held;
  if (queue_ != nullptr && missing != 0 && bytes > 0) {
    const onnxc_status status = missing == on_device
                                    ? device::upload(queue_, memory.on_device(), memory.host, bytes, error)
                                    : device::download(queue_, memory.host, memory.on_device(), bytes, error);
    if (status != ONNXC_OK) return status;
  }
  held |= wanted;
  return ONNXC_OK;
}

onnxc_status Engine::begin_run(int64_t arena_bytes, Pointer& arena, onnxc_error* error) {
  pool_.restart_if_forked();
  seed_.begin_run();
  // A run that ended early may have left a failure behind.
  int32_t stale = 0;
  if (const onnxc_status status = may_have_failed_ ? take_failure(stale, error) : ONNXC_OK) return status;
  const onnxc_status status = reserve(arena_, arena_bytes, on_both, Contents::drop, "intermediate tensors", error);
  arena = arena_.pointer().plus(0);
  return status;
}

onnxc_status Engine::prepare(TaskSet& work, int64_t scratch_bytes, int64_t common_bytes, void*& common,
                             onnxc_error* error) {
  // The stride never shrinks, so each thread's scratch memory stays in its own cache from launch to launch.
  if (scratch_bytes > scratch_stride_) {
    constexpr int64_t page = 4096;
    scratch_stride_ = 0;
    if (scratch_bytes > INT64_MAX / (2 * most_threads) ||
        !scratch_.host_.reserve_fresh(round_up(scratch_bytes, page) * threads())) {
      return no_memory(error, scratch_bytes, "each thread's scratch memory");
    }
    scratch_stride_ = round_up(scratch_bytes, page);
  }
  work.scratch = scratch_.host_.data();
  work.scratch_stride = scratch_stride_;
  if (common_bytes > 0 && !common_.reserve(common_bytes))
    return no_memory(error, common_bytes, "a kernel's partial results");
  common = common_.data();
  return ONNXC_OK;
}

int32_t Engine::run(const TaskSet& work, int64_t cycles) {
  // An instrumented pool must prove its own order.
  if (sanitizer_acquire == nullptr || __has_feature(thread_sanitizer)) return pool_.run(work, cycles);
  void* const buffers[] = {const_cast<TaskSet*>(&work), this};
  TaskSet announced = work;
  announced.kernel = announced_kernel;
  announced.buffers = buffers;
  sanitizer_release(this);
  const int32_t failure = pool_.run(announced, cycles);
  sanitizer_acquire(this);
  return failure;
}

onnxc_status Engine::launch(device::Call call, int64_t scratch_bytes, bool may_fail, onnxc_error* error) {
  if (const onnxc_status status = reserve(scratch_, scratch_bytes, on_device, Contents::drop, "", error)) return status;
  call.scratch = scratch_bytes > 0 ? scratch_.device_ : nullptr;
  call.failure = failure_.device_;
  may_have_failed_ = may_have_failed_ || may_fail;
  return device::launch(queue_, call, error);
}

onnxc_status Engine::take_failure(int32_t& failure, onnxc_error* error) {
  failure = 0;
  if (!may_have_failed_) return finish(error);
  char* word = reinterpret_cast<char*>(&reported_);
  if (const onnxc_status status = device::download(queue_, word, failure_.device_, sizeof reported_, error))
    return status;
  if (const onnxc_status status = finish(error)) return status;
  failure = reported_;
  may_have_failed_ = false;
  return failure == 0 ? ONNXC_OK : device::clear(queue_, failure_.device_, sizeof failure, error);
}

}  // namespace onnxc::runtime
