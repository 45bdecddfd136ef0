#include "compiler/support/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace onnxc {

int available_cpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void parallel_for(int64_t count, int jobs, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        body(index);
      } catch (...) {
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int64_t started = 1; started < std::min<int64_t>(jobs, count); ++started) {
      try {
        threads.emplace_back(work);
      } catch (const std::system_error&) {
        break;  // The threads that exist do the work.
      }
    }
    work();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace onnxc
