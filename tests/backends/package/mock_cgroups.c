/* Prints the default thread count of "model" on a machine with 64 CPUs, whose /proc and /sys are in this folder. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "model.h"

int open(const char* path, int flags, ...) {
  const int in_current_folder = -100;
  return (int)syscall(SYS_openat, in_current_folder, path + 1, flags);
}

int sched_getaffinity(int process, size_t bytes, void* mask) {
  memset(mask, 0, bytes);
  memset(mask, 0xff, 8);
  return process;
}

int main(void) {
  onnxc_model* model = NULL;
  onnxc_session* session = NULL;
  if (model_load(NULL, &model, NULL) || model_create_session(model, NULL, &session, NULL)) return 1;
  printf("%d", (int)model_get_threads(session));
  model_free_session(session);
  model_free_model(model);
  return 0;
}
