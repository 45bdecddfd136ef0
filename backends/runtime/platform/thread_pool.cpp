#include "backends/runtime/platform/thread_pool.h"

#include "backends/runtime/platform/spin.h"

namespace onnxc::runtime {
namespace {

/// Handing work to a spinning thread and hearing back costs a few cache misses, about 2,000 cycles in all.
constexpr int64_t least_cycles_per_thread = 8'000;
constexpr int64_t least_cycles_per_unit = 4'000;
/// A share is taken by halves, so this makes five calls, of which the last is a sixteenth.
constexpr int64_t most_units_per_thread = 16;
/// Long enough to bridge a serial kernel or the gap between two runs; waking costs some 50 us.
constexpr int64_t nanoseconds_before_sleeping = 1'000'000;

constexpr uint64_t share_of(int64_t first, int64_t end) { return static_cast<uint64_t>(end) << 32 | first; }
constexpr int64_t first_of(uint64_t share) { return static_cast<uint32_t>(share); }
constexpr int64_t end_of(uint64_t share) { return static_cast<int64_t>(share >> 32); }

}  // namespace

ThreadPool::~ThreadPool() { join_workers(); }

void ThreadPool::stop_workers() {
  for (Worker& worker : workers_) {
    __atomic_store_n(&worker.stop, 1, __ATOMIC_SEQ_CST);
    wake(worker);
  }
}

void ThreadPool::join_workers() {
  if (host_.parallel_for != nullptr || process_ != process_id()) return;
  stop_workers();
  for (Worker& worker : workers_) {
    if (worker.started) join_thread(worker.thread);
  }
}

void ThreadPool::borrow_from(onnxc_parallel_for parallel_for, void* context) {
  join_workers();
  host_ = {parallel_for, context};
}

void ThreadPool::borrow(void (*call_body)(const void* body), const void* body) {
  for (Worker& worker : workers_) worker = {.pool = this};
  host_ = {host_.parallel_for, host_.context, call_body, body};
  host_.parallel_for(host_.context, arrive, this, threads_);
  host_.call_body = nullptr;
}

void ThreadPool::arrive(void* pool, size_t /*task*/) {
  ThreadPool& self = *static_cast<ThreadPool*>(pool);
  if (const int64_t rank = __atomic_fetch_add(&self.host_.arrivals, 1, __ATOMIC_RELAXED); rank > 0) {
    worker_main(&self.workers_[rank]);
    return;
  }
  self.host_.call_body(self.host_.body);
  self.stop_workers();
}

bool ThreadPool::start(int64_t threads) {
  threads_ = threads;
  return workers_.allocate(threads) && start_workers();
}

void ThreadPool::restart_if_forked() {
  // The shares of workers that fail to start are stolen.
  if (threads_ > 1 && host_.parallel_for == nullptr && process_ != process_id()) start_workers();
}

bool ThreadPool::start_workers() {
  process_ = process_id();
  for (Worker& worker : workers_) worker = {.pool = this};
  for (int64_t k = 1; k < threads_; ++k) {
    workers_[k].thread = {worker_main, &workers_[k]};
    if (!start_thread(workers_[k].thread)) return false;
    workers_[k].started = true;
  }
  return true;
}

void ThreadPool::worker_main(void* worker) {
  Worker& self = *static_cast<Worker*>(worker);
  while (wait_for_work(self)) self.pool->take_part(&self - self.pool->workers_.begin());
}

bool ThreadPool::wait_for_work(Worker& worker) {
  const auto must_stop = [&] { return __atomic_load_n(&worker.stop, __ATOMIC_SEQ_CST) != 0; };
  const auto is_wanted = [&] {
    const uint64_t share = __atomic_load_n(&worker.share, __ATOMIC_SEQ_CST);
    return first_of(share) < end_of(share) || must_stop();
  };
  // One that wakes to find its share stolen spins again, and so is ready for the next launch.
  while (!spin_until(is_wanted, nanoseconds_before_sleeping)) {
    __atomic_store_n(&worker.sleeper.asleep, 1, __ATOMIC_SEQ_CST);
    if (!is_wanted()) sleep_on(worker.sleeper);
    __atomic_store_n(&worker.sleeper.asleep, 0, __ATOMIC_SEQ_CST);
  }
  return !must_stop();
}

void ThreadPool::wake(Worker& worker) {
  if (__atomic_load_n(&worker.sleeper.asleep, __ATOMIC_SEQ_CST) == 0) return;
  __atomic_store_n(&worker.sleeper.asleep, 0, __ATOMIC_SEQ_CST);
  wake_up(worker.sleeper);
}

int64_t ThreadPool::sharers_for(int64_t cycles, int64_t threads) {
  return min(threads, cycles / least_cycles_per_thread);
}

int32_t ThreadPool::run(const TaskSet& work, int64_t cycles) {
  const int64_t sharers = sharers_for(cycles, min(threads_, work.tasks));
  if (sharers <= 1)
    return work.kernel(work.buffers, work.scalars, work.first_task, work.first_task + work.tasks, work.scratch);
  has_shared_ = true;
  if (host_.parallel_for == nullptr || host_.call_body != nullptr) return share(work, cycles, sharers);
  int32_t failure = 0;
  borrow([&] { failure = share(work, cycles, sharers); });
  return failure;
}

int32_t ThreadPool::share(const TaskSet& work, int64_t cycles, int64_t sharers) {
  const int64_t units_per_thread = min(most_units_per_thread, cycles / (sharers * least_cycles_per_unit));
  const int64_t units = min(work.tasks, sharers * units_per_thread);
  current_ = {work, units, sharers};
  __atomic_store_n(&progress_.failure, 0, __ATOMIC_RELAXED);
  __atomic_store_n(&progress_.units_left, units, __ATOMIC_RELAXED);
  // The caller starts first, so it gets the odd unit.
  const auto boundary = [&](int64_t k) { return (units * k + sharers - 1) / sharers; };
  for (int64_t k = 0; k < sharers; ++k) {
    __atomic_store_n(&workers_[k].share, share_of(boundary(k), boundary(k + 1)), __ATOMIC_RELEASE);
  }
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  for (int64_t k = 1; k < sharers; ++k) wake(workers_[k]);

  take_part(0);
  spin_until([&] { return __atomic_load_n(&progress_.units_left, __ATOMIC_ACQUIRE) == 0; });
  return __atomic_load_n(&progress_.failure, __ATOMIC_RELAXED);
}

void ThreadPool::take_part(int64_t self) {
  int64_t sharers = self == 0 ? current_.sharers : 1;
  for (int64_t step = 0; step < sharers; ++step) {
    const int64_t done = drain(self, step == 0 ? self : (self + step) % sharers);
    if (done == 0) continue;
    if (step == 0) sharers = current_.sharers;
    if (__atomic_sub_fetch(&progress_.units_left, done, __ATOMIC_ACQ_REL) == 0) return;
    // If the next launch has begun meanwhile, this thread's own share comes first.
    const uint64_t own = __atomic_load_n(&workers_[self].share, __ATOMIC_RELAXED);
    if (first_of(own) < end_of(own)) return;
  }
}

int64_t ThreadPool::drain(int64_t self, int64_t owner) {
  uint64_t& share = workers_[owner].share;
  int64_t done = 0;
  for (uint64_t seen = __atomic_load_n(&share, __ATOMIC_RELAXED); first_of(seen) < end_of(seen);) {
    const int64_t first = first_of(seen);
    const int64_t end = end_of(seen);
    const int64_t count = max<int64_t>(1, (end - first) / 2);
    const int64_t taken = self == owner ? first : end - count;
    const uint64_t rest = self == owner ? share_of(first + count, end) : share_of(first, taken);
    if (!__atomic_compare_exchange_n(&share, &seen, rest, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) continue;
    run_units(self, taken, taken + count);
    done += count;
    seen = __atomic_load_n(&share, __ATOMIC_RELAXED);
  }
  return done;
}

void ThreadPool::run_units(int64_t self, int64_t first, int64_t end) {
  const TaskSet& work = current_.work;
  const int64_t units = current_.units;
  const auto task_at = [&](int64_t unit) {
    return work.first_task + work.tasks / units * unit + work.tasks % units * unit / units;
  };
  const int32_t failure =
      work.kernel(work.buffers, work.scalars, task_at(first), task_at(end), work.scratch + self * work.scratch_stride);
  if (failure != 0) __atomic_fetch_max(&progress_.failure, failure, __ATOMIC_RELAXED);
}

}  // namespace onnxc::runtime
