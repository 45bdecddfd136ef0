/* A kernel that shows how the runtime calls it. Each task adds its input to its output, which starts as zeros, so a
 * task that runs twice or never is seen. It fails on a negative input, and if another thread uses its scratch memory.
 */
#include <stdint.h>

__attribute__((visibility("hidden"))) int32_t model_kernel_probe(void* const* buffers, const int64_t* scalars,
                                                                 int64_t first_task, int64_t end_task, void* scratch) {
  const float* input = buffers[0];
  float* output = buffers[1];
  volatile int64_t* mine = scratch;
  if ((uintptr_t)scratch % 64 != 0 || first_task >= end_task || end_task > scalars[0]) return 2;
  for (int64_t task = first_task; task < end_task; ++task) {
    if (input[task] < 0) return 1;
    *mine = task;
    for (int read = 0; read < 20; ++read) {
      if (*mine != task) return 2;
    }
    output[task] += input[task];
  }
  return 0;
}
