/* Runs a library on a machine that has no onnx-compile: run_artifact LIBRARY THREADS TIMED_RUNS < inputs > outputs
 *
 * Both streams are of 64-bit numbers and of bytes, which follow their count. A tensor is its type, rank, shape and
 * bytes, or the bytes of each of its strings. Any other value is its negated kind, the number of its items, and those.
 * A run is the number of its inputs, and then the name and the value of each. Its outputs are values, in the model's
 * order. Unless TIMED_RUNS is 0, the least nanoseconds of so many more runs follow as a tensor. */
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#else
#include <dlfcn.h>
#include <time.h>
#endif

#include "backends/runtime/interface.h"

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static int64_t read_number(void) {
  int64_t number;
  require(fread(&number, sizeof number, 1, stdin) == 1, "the input ends early");
  return number;
}

static onnxc_string read_bytes(void) {
  const size_t size = read_number();
  char* data = calloc(size + 1, 1);
  require(fread(data, 1, size, stdin) == size, "the input ends early");
  return (onnxc_string){data, size};
}

static void write_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void write_bytes(const void* data, size_t size) {
  write_number(size);
  fwrite(data, 1, size, stdout);
}

static size_t element_count(const onnxc_value* value) {
  size_t count = 1;
  for (size_t axis = 0; axis < value->rank; ++axis) count *= value->shape[axis];
  return count;
}

static onnxc_value read_value(const char* name) {
  const onnxc_type type = read_number();
  if (type < 0) {
    const size_t count = read_number();
    onnxc_value* items = calloc(count + 1, sizeof *items);
    for (size_t k = 0; k < count; ++k) items[k] = read_value(NULL);
    return -type == ONNXC_ABSENT ? onnxc_absent(name) : onnxc_sequence(name, items, count);
  }
  const size_t rank = read_number();
  int64_t* shape = calloc(rank + 1, sizeof *shape);
  for (size_t axis = 0; axis < rank; ++axis) shape[axis] = read_number();
  if (type != ONNXC_STRING) return onnxc_input(name, type, rank, shape, read_bytes().data);
  onnxc_value value = onnxc_input(name, type, rank, shape, NULL);
  onnxc_string* strings = calloc(element_count(&value) + 1, sizeof *strings);
  for (size_t k = 0; k < element_count(&value); ++k) strings[k] = read_bytes();
  value.data = strings;
  return value;
}

static void write_output(const onnxc_value* value) {
  if (value->kind != ONNXC_TENSOR) {
    write_number(-value->kind);
    write_number(value->item_count);
    for (size_t k = 0; k < value->item_count; ++k) write_output(&value->items[k]);
    return;
  }
  write_number(value->type);
  write_number(value->rank);
  for (size_t axis = 0; axis < value->rank; ++axis) write_number(value->shape[axis]);
  if (value->type != ONNXC_STRING) {
    write_bytes(value->data, value->bytes);
    return;
  }
  const onnxc_string* strings = value->data;
  for (size_t k = 0; k < element_count(value); ++k) write_bytes(strings[k].data, strings[k].size);
}

static int64_t nanoseconds(void) {
#ifdef _WIN32
  LARGE_INTEGER ticks;
  LARGE_INTEGER rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return (int64_t)(1e9 * (double)ticks.QuadPart / (double)rate.QuadPart);
#else
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
#endif
}

static int serve(onnxc_get_api_function get_api, int threads, int timed_runs) {
  const onnxc_api* api = get_api(ONNXC_INTERFACE_VERSION);
  onnxc_error error;
  onnxc_model* model;
  onnxc_session* session;
  const onnxc_session_options options = {.struct_size = sizeof options, .threads = threads};
  require(api->load(NULL, &model, &error) == ONNXC_OK, error.message);
  require(api->create_session(model, &options, &session, &error) == ONNXC_OK, error.message);
  const size_t output_count = api->get_info()->output_count;
  onnxc_value* outputs = calloc(output_count + 1, sizeof *outputs);
  for (int64_t count; fread(&count, sizeof count, 1, stdin) == 1;) {
    onnxc_value* inputs = calloc(count + 1, sizeof *inputs);
    for (int64_t k = 0; k < count; ++k) inputs[k] = read_value(read_bytes().data);
    for (size_t k = 0; k < output_count; ++k) outputs[k] = onnxc_output(NULL, NULL, 0);
    require(api->run(session, inputs, count, outputs, output_count, &error) == ONNXC_OK, error.message);
    for (size_t k = 0; k < output_count; ++k) write_output(&outputs[k]);
    int64_t least = INT64_MAX;
    for (int k = 0; k < timed_runs; ++k) {
      const int64_t start = nanoseconds();
      require(api->run(session, inputs, count, outputs, output_count, &error) == ONNXC_OK, error.message);
      const int64_t time = nanoseconds() - start;
      if (time < least) least = time;
    }
    onnxc_value time = onnxc_input(NULL, ONNXC_INT64, 0, NULL, &least);
    time.bytes = sizeof least;
    if (timed_runs > 0) write_output(&time);
  }
  api->free_session(session);
  api->free_model(model);
  return 0;
}

static const char usage[] = "usage: run_artifact LIBRARY THREADS TIMED_RUNS";

#ifdef _WIN32
int wmain(int argc, wchar_t** argv) {
  require(argc == 4, usage);
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
  HMODULE library = LoadLibraryW(argv[1]);
  require(library != NULL, "cannot load the library");
  return serve((onnxc_get_api_function)(void*)GetProcAddress(library, "onnxc_get_api"), _wtoi(argv[2]), _wtoi(argv[3]));
}
#else
int main(int argc, char** argv) {
  require(argc == 4, usage);
  void* library = dlopen(argv[1], RTLD_NOW);
  require(library != NULL, dlerror());
  return serve((onnxc_get_api_function)dlsym(library, "onnxc_get_api"), atoi(argv[2]), atoi(argv[3]));
}
#endif
