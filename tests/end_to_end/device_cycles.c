/* device_cycles CYCLES DEVICE_ID: loads, runs and frees a model from float32 [batch, 3] to the same, in all orders.
 * Prints how much the heap grew after the first tenth, and what the stand-in for CUDA's driver counted. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static onnxc_error error;

static void check(onnxc_status status) {
  if (status == ONNXC_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(status);
}

static void run_thrice(onnxc_session* session) {
  const float x[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const int64_t shape[] = {2, 3};
  const onnxc_value input = onnxc_input(NULL, ONNXC_FLOAT32, 2, shape, x);
  onnxc_value output = onnxc_output(NULL, NULL, 0);
  for (int run = 0; run < 3; ++run) check(model_run(session, &input, 1, &output, 1, &error));
}

static void cycle(int number, int64_t device_id) {
  const onnxc_load_options load_options = {sizeof load_options, &device_id, NULL};
  const onnxc_session_options session_options = {sizeof session_options, 1};
  onnxc_model* model = NULL;
  onnxc_session* sessions[2] = {NULL, NULL};
  check(model_load_with(&load_options, &model, &error));
  for (int k = 0; k < 2; ++k) check(model_create_session(model, &session_options, &sessions[k], &error));
  for (int k = 0; k < 3; ++k) {
    if (k == number % 3) model_free_model(model);
    if (k == 2) break;
    run_thrice(sessions[(k + number) % 2]);
    model_free_session(sessions[(k + number) % 2]);
  }
}

static long heap_bytes(void) { return (long)(mallinfo2().uordblks + mallinfo2().hblkhd); }

int main(int argc, char** argv) {
  if (argc != 3) return 100;
  const int cycles = atoi(argv[1]);
  long settled = 0;
  for (int k = 0; k < cycles; ++k) {
    cycle(k, atoi(argv[2]));
    if (k == cycles / 10) settled = heap_bytes();
  }
  const long growth = heap_bytes() - settled;
  printf("growth %ld\n", growth);
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  int64_t (*count)(const char*) = driver ? (int64_t (*)(const char*))dlsym(driver, "mock_cuda_count") : NULL;
  const char* names[] = {"live", "depth", "cuGraphLaunch"};
  for (int k = 0; k < 3 && count; ++k) printf("%s %ld\n", names[k], (long)count(names[k]));
  return 0;
}
