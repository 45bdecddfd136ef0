#include "tools/provider/plugin/host_threads.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace onnxc::provider {
namespace {

using std::chrono::milliseconds;

/// A sleeping thread wakes in about 50 us if a CPU is free, and else within a few time slices. The first run is slow
/// anyway, and can wait for those.
constexpr milliseconds first_patience(10);
constexpr milliseconds later_patience(1);

/// 1, 16, 256 and so on.
bool is_time_to_count(uint64_t run) { return std::has_single_bit(run) && std::countr_zero(run) % 4 == 0; }

class Gathering {
 public:
  Gathering(int64_t most, milliseconds patience) : most_(most), patience_(patience) {}

  void join() {
    std::unique_lock lock(mutex_);
    if (is_over_) return;
    is_over_ = ++present_ == most_;
    // It is over once nobody has come for a while.
    while (!is_over_) {
      const int64_t seen = present_;
      if (!ended_.wait_for(lock, patience_, [&] { return is_over_; })) is_over_ = present_ == seen;
    }
    ended_.notify_all();
  }

  [[nodiscard]] int64_t present() const { return present_; }

 private:
  const int64_t most_;
  const milliseconds patience_;
  std::mutex mutex_;
  std::condition_variable ended_;
  int64_t present_ = 0;
  bool is_over_ = false;
};

}  // namespace

int64_t HostThreads::count(const Host& host, const OrtKernelContext* context, int64_t most) {
  int64_t found = found_;
  if (found >= most) return most;
  const uint64_t run = ++runs_;
  if (!is_time_to_count(run)) return found;
  Gathering gathering(most, run == 1 ? first_patience : later_patience);
  const auto join = [](void* shared, size_t /*task*/) { static_cast<Gathering*>(shared)->join(); };
  host.call(ort::KernelContext_ParallelFor, context, +join, static_cast<size_t>(most), size_t{0}, &gathering);
  found_ = found = std::max(found, gathering.present());
  return found;
}

}  // namespace onnxc::provider
