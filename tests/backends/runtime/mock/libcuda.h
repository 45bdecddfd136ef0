#pragma once

#include <cstdint>

// A stand-in for NVIDIA's driver. Its devices have 2 GiB each: one that is newer than any cubin, an sm_90, an sm_86 and
// a Jetson's sm_87. It refuses cubins, and runs PTX in ../ptx/executor.h, whose faults become the driver's errors. It
// aborts on a call without the right context, on a copy out of bounds, and on whatever is freed too early. Fresh device
// memory is full of NaNs, and work runs only when it is waited for.

extern "C" {
/// How often a function was called; or with "live", the objects that exist; or with "depth", the calling thread's
/// contexts; or with "kernels" or "blocks", how many have run; or with the first line of an image, how often it was
/// loaded.
int64_t mock_cuda_count(const char* name);
/// Makes the `nth` call from now of a function that can fail do so, counting from 1; or none, for 0.
void mock_cuda_fail(int64_t nth);
}
