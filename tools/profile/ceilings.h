#pragma once

#include <cstdint>

namespace onnxc::driver {

/// The most that this machine's CPUs do on some number of threads.
struct Ceilings {
  /// Float32 multiply-adds on registers, with the widest vectors that there are. Each counts as two.
  double flops_per_second = 0;
  /// Reading memory that is in no cache.
  double bytes_per_second = 0;
};

/// Takes about half a second, and 512 MiB.
Ceilings measure_ceilings(int64_t threads);

}  // namespace onnxc::driver
