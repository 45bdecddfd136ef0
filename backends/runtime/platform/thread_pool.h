#pragma once

#include "backends/runtime/core/program.h"
#include "backends/runtime/platform/memory.h"

namespace onnxc::runtime {

struct TaskSet {
  Kernel kernel;
  void* const* buffers;
  const int64_t* scalars;
  int64_t tasks;
  /// Thread k has the scratch memory at `scratch + k * scratch_stride`.
  char* scratch;
  int64_t scratch_stride;
  /// The number of the first task.
  int64_t first_task = 0;
};

/// Runs the tasks of one kernel at a time. Each thread starts on its own contiguous share, so that it meets the data
/// that it wrote in the launch before, and then steals from the ends of the others' shares. The caller waits only for
/// tasks that have been taken, so a worker that is asleep or descheduled holds up nothing.
///
/// Workers are the pool's own, or are borrowed from a host for the length of a run. Of the host's threads, the first to
/// arrive does the caller's part and the rest work until it is done, so a host that runs them in turn is only slower.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// The caller is one of the `threads`. False if they cannot all be started.
  [[nodiscard]] bool start(int64_t threads);
  /// A forked child has none of the workers, so this starts new ones there.
  void restart_if_forked();
  [[nodiscard]] int64_t threads() const { return threads_; }

  /// Ends the pool's own workers for good.
  void borrow_from(onnxc_parallel_for parallel_for, void* context);
  /// Calls `body`, perhaps on another thread. Its launches then borrow the host's threads once, and not each in turn.
  template <class Body>
  void keep_workers_for(const Body& body) {
    // A model that shared nothing in its last run is probably too small to be worth a call of the host.
    const bool borrows = host_.parallel_for != nullptr && has_shared_;
    has_shared_ = false;
    borrows ? borrow(body) : body();
  }

  /// How many of `threads` so many cycles are worth.
  static int64_t sharers_for(int64_t cycles, int64_t threads);
  /// `cycles` estimates all the work. Returns zero, or the greatest failure that the kernel gave.
  int32_t run(const TaskSet& work, int64_t cycles);

 private:
  /// Two lines, as CPUs fetch them in pairs.
  struct alignas(cache_line) Worker {
    /// The units that nobody has taken: the first in the low half, and the end in the high half.
    uint64_t share;
    uint32_t stop;
    Sleeper sleeper;
    ThreadPool* pool;
    alignas(cache_line) Thread thread;
    bool started;
  };

  /// A thread may read this only while it has taken units that it has not reported.
  struct alignas(cache_line) Current {
    TaskSet work;
    /// A unit is the least number of tasks that a thread takes at once.
    int64_t units;
    int64_t sharers;
  };

  struct alignas(cache_line) Progress {
    int64_t units_left;
    int32_t failure;
  };

  struct Host {
    onnxc_parallel_for parallel_for;
    void* context;
    /// Null unless threads are borrowed now.
    void (*call_body)(const void* body);
    const void* body;
    int64_t arrivals;
  };

  template <class Body>
  void borrow(const Body& body) {
    borrow([](const void* erased) { (*static_cast<const Body*>(erased))(); }, &body);
  }
  void borrow(void (*call_body)(const void* body), const void* body);
  static void arrive(void* pool, size_t /*task*/);
  bool start_workers();
  void stop_workers();
  void join_workers();
  int32_t share(const TaskSet& work, int64_t cycles, int64_t sharers);
  static void worker_main(void* worker);
  static bool wait_for_work(Worker& worker);
  static void wake(Worker& worker);
  void take_part(int64_t self);
  int64_t drain(int64_t self, int64_t owner);
  void run_units(int64_t self, int64_t first, int64_t end);

  Current current_{};
  Progress progress_{};
  alignas(cache_line) Array<Worker> workers_;
  int64_t threads_ = 0;
  int process_ = 0;
  bool has_shared_ = false;
  Host host_{};
};

}  // namespace onnxc::runtime
