#pragma once

#include <cstdint>

// A stand-in for NVIDIA's driver, with two devices of 2 GiB: an sm_86 and an sm_90. It aborts on a call without the
// right context, on an address out of bounds, and on whatever is freed too early. Work runs only when it is waited
// for. The kernel "add" does what device_test.h says, and others do nothing.

extern "C" {
/// How often a function was called; or with "live", the objects that exist; or with "depth", the calling thread's
/// contexts; or with the first bytes of an image, how often it was loaded.
int64_t mock_cuda_count(const char* name);
/// Makes the `nth` call from now of a function that can fail do so, counting from 1; or none, for 0.
void mock_cuda_fail(int64_t nth);
}
