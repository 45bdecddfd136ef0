/* Prints, for each of several runs of "model", whether it allocated. It takes the place of glibc's allocators. */
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

static int allocations;

static void* counted(void* memory) {
  __atomic_add_fetch(&allocations, 1, __ATOMIC_SEQ_CST);
  return memory;
}

void* malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void* aligned_alloc(size_t alignment, size_t bytes) { return counted(__libc_memalign(alignment, bytes)); }

void* mmap(void* hint, size_t bytes, int protection, int flags, int descriptor, long offset) {
  return counted((void*)syscall(SYS_mmap, hint, bytes, protection, flags, descriptor, offset));
}

void* mremap(void* start, size_t old_bytes, size_t new_bytes, int flags, ...) {
  return counted((void*)syscall(SYS_mremap, start, old_bytes, new_bytes, flags));
}

int main(void) {
  static float features[500000][4];
  const int64_t batches[] = {10000, 10000, 7, 10000, 500000, 500000};
  const onnxc_session_options options = {sizeof options, 2};
  onnxc_model* model = NULL;
  onnxc_session* session = NULL;
  if (model_load(NULL, &model, NULL) || model_create_session(model, &options, &session, NULL)) return 1;
  for (size_t k = 0; k < sizeof batches / sizeof batches[0]; ++k) {
    const int64_t shape[] = {batches[k], 4};
    const onnxc_value input = onnxc_input(NULL, ONNXC_FLOAT32, 2, shape, features);
    onnxc_value output = onnxc_output(NULL, NULL, 0);
    allocations = 0;
    if (model_run(session, &input, 1, &output, 1, NULL)) return 1;
    printf("%s ", allocations == 0 ? "none" : "some");
  }
  model_free_model(model);
  model_free_session(session);
  return 0;
}
