#pragma once

#include "backends/runtime/core/random_seed.h"
#include "backends/runtime/device/device.h"
#include "backends/runtime/platform/thread_pool.h"

namespace onnxc::runtime {

class Mirror;

/// One place in the host's memory and in the device's.
struct Pointer {
  char* host;
  /// Meaningless without a device.
  uintptr_t device;
  /// Null if the memory cannot grow.
  Mirror* mirror;

  [[nodiscard]] char* on_device() const {
    return reinterpret_cast<char*>(device);
  }  // NOLINT(performance-no-int-to-ptr)
  [[nodiscard]] Pointer plus(int64_t offset) const { return {host + offset, device + offset, nullptr}; }
};

/// Memory that only grows, on the host and on the device. The host's pages cost nothing until they are touched.
/// The device's work on it must be finished before it is destroyed.
class Mirror {
 public:
  Mirror() = default;
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror() { release_device(); }

  [[nodiscard]] Pointer pointer() { return {host_.data(), reinterpret_cast<uintptr_t>(device_), this}; }
  [[nodiscard]] Storage& host() { return host_; }

 private:
  friend class Engine;
  void release_device();

  Storage host_;
  device::Context* context_ = nullptr;
  char* device_ = nullptr;
  int64_t device_bytes_ = 0;
};

/// What all the programs of one session work with: threads, the device's queue and memory for intermediate values.
class Engine {
 public:
  enum class Contents : uint8_t { keep, drop };

  struct Totals {
    int64_t count;
    int64_t nanoseconds;
    double flops;
    double bytes;
    int64_t tasks;
    int64_t shared_rounds;
    double cycles;
    double busiest_cycles;
  };

  struct Profile {
    bool enabled = false;
    Array<Totals> totals;
    onnxc_trace_function trace = nullptr;
    void* trace_context = nullptr;
  };

  Engine() = default;
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// `context` is null without a device.
  onnxc_status start(int64_t threads, device::Context* context, onnxc_error* error);
  onnxc_status set_stream(void* stream, onnxc_error* error);
  [[nodiscard]] int64_t threads() const { return pool_.threads(); }
  [[nodiscard]] ThreadPool& pool() { return pool_; }
  [[nodiscard]] device::Queue* queue() const { return queue_; }
  [[nodiscard]] RandomSeed& seed() { return seed_; }
  [[nodiscard]] Profile& profile() { return profile_; }
  [[nodiscard]] const Profile& profile() const { return profile_; }

  /// `purpose` ends the message "cannot allocate so many bytes for".
  onnxc_status reserve(Mirror& mirror, int64_t bytes, Sides sides, Contents contents, const char* purpose,
                       onnxc_error* error);
  onnxc_status copy(const Pointer& target, const Pointer& source, int64_t bytes, Sides sides, onnxc_error* error);
  /// Copies between the sides so that those in `wanted` hold the value too, and adds them to `held`.
  onnxc_status transfer(const Pointer& memory, int64_t bytes, Sides& held, Sides wanted, onnxc_error* error);
  /// The same, but the host has the value only after the next wait, which can then serve many.
  onnxc_status start_transfer(const Pointer& memory, int64_t bytes, Sides& held, Sides wanted, onnxc_error* error);

  /// Gives the arena.
  onnxc_status begin_run(int64_t arena_bytes, Pointer& arena, onnxc_error* error);
  /// Gives tasks on the CPU their scratch memory, and the memory that they have in `common`.
  onnxc_status prepare(TaskSet& work, int64_t scratch_bytes, int64_t common_bytes, void*& common, onnxc_error* error);
  /// As ThreadPool::run.
  int32_t run(const TaskSet& work, int64_t cycles);
  onnxc_status launch(device::Call call, int64_t scratch_bytes, bool may_fail, onnxc_error* error);
  /// Waits for the device, and takes the failure word.
  onnxc_status take_failure(int32_t& failure, onnxc_error* error);
  onnxc_status finish(onnxc_error* error) { return queue_ == nullptr ? ONNXC_OK : device::finish(queue_, error); }

 private:
  onnxc_status grow_device(Mirror& mirror, int64_t bytes, Contents contents, onnxc_error* error);

  ThreadPool pool_;
  device::Context* context_ = nullptr;
  device::Queue* queue_ = nullptr;
  void* stream_ = nullptr;
  Mirror arena_;
  Mirror scratch_;
  Storage common_;
  Mirror failure_;
  int64_t scratch_stride_ = 0;
  bool may_have_failed_ = false;
  /// Where the failure word is downloaded to.
  int32_t reported_ = 0;
  Profile profile_;
  RandomSeed seed_;
};

}  // namespace onnxc::runtime
