/* Types shared by every model that onnx-compile writes. Valid as C99 and as C++.
 *
 * Later versions only append: constants to the lists, fields to the structs, functions to onnxc_api. Each struct that
 * can grow starts with its size. In one that you fill, set struct_size to sizeof the struct and zero what you do not
 * use. In an array of them, the first struct_size is the distance between the elements. */
#ifndef ONNXC_INTERFACE_VERSION
/* The version that every library has, and the latest one that this header declares. */
#define ONNXC_INTERFACE_VERSION 1
#define ONNXC_LATEST_VERSION 4

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t onnxc_status;
enum {
  ONNXC_OK = 0,
  ONNXC_INVALID_ARGUMENT = 1, /* The call is wrong: a name, a type, a shape, a buffer or an option. */
  ONNXC_RUN_FAILED = 2,       /* A node refused its operands, such as an index that is out of range. */
  ONNXC_OUT_OF_MEMORY = 3,    /* Memory or threads could not be had. */
  ONNXC_UNSUPPORTED = 4,      /* The machine lacks what the model needs, or the call asks for a later version. */
  ONNXC_DEVICE_FAILED = 5,    /* The device's driver reported an error. */
  ONNXC_BAD_WEIGHTS = 6,      /* The file of weights is missing, cut off, or that of another library. */
  ONNXC_OUT_OF_PAGES = 7      /* The sequences of a run need more pages than the session's limit leaves. */
};

/* A call that fails writes its reason here, as terminated UTF-8. Any call accepts NULL in place of one. */
typedef struct onnxc_error {
  char message[1024];
} onnxc_error;

/* The numbers are those of ONNX's TensorProto.DataType. A boolean is a byte that holds 0 or 1. Elements narrower than
 * a byte are packed, lowest bits first. */
typedef int32_t onnxc_type;
enum {
  ONNXC_FLOAT32 = 1,
  ONNXC_UINT8 = 2,
  ONNXC_INT8 = 3,
  ONNXC_UINT16 = 4,
  ONNXC_INT16 = 5,
  ONNXC_INT32 = 6,
  ONNXC_INT64 = 7,
  ONNXC_STRING = 8, /* Each element is an onnxc_string. */
  ONNXC_BOOL = 9,
  ONNXC_FLOAT16 = 10,
  ONNXC_FLOAT64 = 11,
  ONNXC_UINT32 = 12,
  ONNXC_UINT64 = 13,
  ONNXC_BFLOAT16 = 16,
  ONNXC_FLOAT8E4M3FN = 17,
  ONNXC_FLOAT8E4M3FNUZ = 18,
  ONNXC_FLOAT8E5M2 = 19,
  ONNXC_FLOAT8E5M2FNUZ = 20,
  ONNXC_UINT4 = 21,
  ONNXC_INT4 = 22,
  ONNXC_FLOAT4E2M1 = 23,
  ONNXC_FLOAT8E8M0 = 24,
  ONNXC_UINT2 = 25,
  ONNXC_INT2 = 26,
  ONNXC_FLOAT6E2M3 = 27, /* Each of these two takes a byte, whose top two bits are zero. */
  ONNXC_FLOAT6E3M2 = 28
};

/* What an input or an output holds. */
typedef int32_t onnxc_kind;
enum {
  ONNXC_TENSOR = 0,
  ONNXC_SEQUENCE = 1, /* Tensors of one type, in `items`. Each has at most ONNXC_LARGEST_ITEM_RANK axes. */
  ONNXC_MAPS = 2,     /* A sequence of maps, as two `items`: the keys, and float32 values with a row for each map. */
  ONNXC_ABSENT = 3,   /* An optional that holds nothing. One that holds something is of that kind. */
  /* In place of ONNXC_TENSOR, for an input or an output: its `data` or `buffer` is a CUDA pointer or a cl_mem. */
  ONNXC_DEVICE_TENSOR = 4,
  ONNXC_MAP = 5 /* An input of one map. Give it as a sequence of two vectors: the keys, and the values. */
};
enum { ONNXC_LARGEST_ITEM_RANK = 8 };

/* Bytes, usually UTF-8, with no terminator. Zero bytes at the end are dropped. */
typedef struct onnxc_string {
  const char* data;
  size_t size;
} onnxc_string;

/* Stands for a size that is not known yet. */
enum { ONNXC_UNKNOWN = -1 };

/* An input or an output as the model declares it. */
typedef struct onnxc_value_info {
  size_t struct_size;
  const char* name;
  onnxc_kind kind;
  onnxc_type type;
  size_t rank;
  const int64_t* shape;               /* ONNXC_UNKNOWN where the size varies. */
  const char* const* dimension_names; /* For each size that varies, its name or formula. NULL for the others. */
  int64_t optional;                   /* 1 if it may be ONNXC_ABSENT. */
  int64_t value_type;                 /* The onnxc_type of the values of an ONNXC_MAP. Read it for no other kind. */
} onnxc_value_info;

typedef struct onnxc_property {
  const char* key;
  const char* value;
} onnxc_property;

/* All that it points to lives as long as the library. */
typedef struct onnxc_model_info {
  size_t struct_size;
  const char* name; /* The prefix of the model's functions. */
  size_t input_count;
  const onnxc_value_info* const* inputs;
  size_t output_count;
  const onnxc_value_info* const* outputs;
  size_t property_count;
  const onnxc_property* properties; /* How it was compiled: "format", "triple", "cpu", "features" and others. */
  size_t launch_count;              /* The places where a kernel is launched. See onnxc_launch_profile. */
  /* Since version 2: the tensors that each session keeps from run to run, named as the inputs that they were. */
  size_t state_count;
  const onnxc_value_info* const* states;
  /* Since version 3: 1 if a run may draw random numbers, else 0. */
  int64_t is_random;
} onnxc_model_info;

/* An input or an output of one run: dense, row-major, and aligned to the size of an element. */
typedef struct onnxc_value {
  size_t struct_size;
  const char* name; /* If NULL, the value's place in its array says which one it is. */
  /* You set these for an input, and the session sets them for an output. */
  onnxc_kind kind;
  onnxc_type type;
  size_t rank;
  const int64_t* shape;
  const void* data;
  /* For an output only. */
  int64_t bytes;   /* Set by the session: the size of the data. */
  void* buffer;    /* Your memory to write the output to, or NULL for memory of the session. */
  size_t capacity; /* The bytes that `buffer` holds. */
  /* Of a sequence or maps, in place of the type, rank, shape and data. */
  size_t item_count;
  const struct onnxc_value* items;
} onnxc_value;

typedef struct onnxc_model_options {
  size_t struct_size;
} onnxc_model_options;

/* Since version 2. */
typedef struct onnxc_load_options {
  size_t struct_size;
  const int64_t* device_id; /* NULL for the device that the model was compiled for. */
  const char* weights_path; /* For weights in a file of their own. NULL for the one beside the library. */
} onnxc_load_options;

typedef struct onnxc_session_options {
  size_t struct_size;
  int64_t threads; /* The caller's included. 0: the CPUs that affinity and cgroup quotas allow. */
} onnxc_session_options;

/* Totals for one launch since profiling began. All calls of a repeated block add to the same launches. */
typedef struct onnxc_launch_profile {
  size_t struct_size;
  const char* kernel;   /* Such as "matmul_3". */
  const char* kind;     /* Such as "matmul". */
  const char* function; /* The block that holds the launch. */
  size_t node_count;
  const char* const* nodes; /* The ONNX nodes that it computes. */
  int64_t count;
  int64_t nanoseconds;
  double flops; /* Of contractions and attention; else 0. */
  double bytes; /* What it reads of its operands, and writes. */
  /* How the session's threads share it. These stay 0 on a device, and an older library leaves them alone. */
  int64_t tasks;
  int64_t shared_rounds; /* The times that it handed tasks to other threads and waited for them. */
  double cycles;         /* The compiler's rough estimate of the work. */
  double busiest_cycles; /* The part of it that falls to the busiest thread, if all are equally fast. */
} onnxc_launch_profile;

/* Is told of each launch when it has ended. The times are nanoseconds of CLOCK_MONOTONIC. */
typedef void (*onnxc_trace_function)(void* context, size_t launch, int64_t start, int64_t end);

/* Calls `task(argument, k)` once for each k below `count`, on any threads and in any order, and returns when all those
 * calls have. */
typedef void (*onnxc_parallel_for)(void* context, void (*task)(void* argument, size_t k), void* argument, size_t count);

/* Since version 4. Names a sequence of a session whose model was compiled with --paged-state. It is never 0, and one
 * that has been freed is refused. */
typedef int64_t onnxc_sequence_id;

typedef struct onnxc_page_usage {
  size_t struct_size;
  int64_t page_size;       /* The positions in a page. */
  int64_t page_bytes;      /* What one takes, over all layers. */
  int64_t capacity;        /* The most positions of one sequence. */
  int64_t pages_in_use;    /* A page that sequences share counts once. */
  int64_t pages_allocated; /* Those, and the free ones that are kept for later. */
  int64_t page_limit;      /* 0 if there is none. */
} onnxc_page_usage;

/* A model never changes, and any number of threads may share it. A session serves one thread at a time. */
typedef struct onnxc_model onnxc_model;
typedef struct onnxc_session onnxc_session;

/* The functions of one model. The library also exports each by name, after the model's prefix and an underscore. */
typedef struct onnxc_api {
  size_t struct_size;
  /* Needs no loaded model, and works on any CPU. */
  const onnxc_model_info* (*get_info)(void);
  /* `options` may be NULL, here and in create_session. */
  onnxc_status (*load)(const onnxc_model_options* options, onnxc_model** model, onnxc_error* error);
  /* Models and sessions may be freed in any order, but all before the library is closed. NULL is ignored. */
  void (*free_model)(onnxc_model* model);
  onnxc_status (*create_session)(const onnxc_model* model, const onnxc_session_options* options,
                                 onnxc_session** session, onnxc_error* error);
  void (*free_session)(onnxc_session* session);
  /* Takes every input, and any of the outputs. An output whose size depends on data cannot have a buffer, and no output
   * may overlap an input or another output. Shapes and data that the session gave last until its next run or
   * infer_outputs. */
  onnxc_status (*run)(onnxc_session* session, const onnxc_value* inputs, size_t input_count, onnxc_value* outputs,
                      size_t output_count, onnxc_error* error);
  /* Sets the type, rank, shape and bytes that a run would give each output, and runs nothing. What depends on data is
   * ONNXC_UNKNOWN. Of the inputs, only strings and the items of sequences need their data. */
  onnxc_status (*infer_outputs)(onnxc_session* session, const onnxc_value* inputs, size_t input_count,
                                onnxc_value* outputs, size_t output_count, onnxc_error* error);
  /* Starts timing each launch, from zero, or stops. */
  onnxc_status (*set_profiling)(onnxc_session* session, int enabled, onnxc_error* error);
  /* `launch` is below the model's launch_count. Set profile->struct_size first. */
  onnxc_status (*get_profile)(const onnxc_session* session, size_t launch, onnxc_launch_profile* profile,
                              onnxc_error* error);
  /* The threads that the session uses, the caller's included. */
  int64_t (*get_threads)(const onnxc_session* session);

  /* Since version 2. */

  /* As load, with more options. */
  onnxc_status (*load_with)(const onnxc_load_options* options, onnxc_model** model, onnxc_error* error);
  /* Makes the state as it was when the session was new. */
  onnxc_status (*reset_state)(onnxc_session* session, onnxc_error* error);
  /* Gives any of the states as run gives outputs, in the host's memory. */
  onnxc_status (*get_state)(onnxc_session* session, onnxc_value* states, size_t count, onnxc_error* error);
  /* Copies any of the states from the host's memory. If it fails, none has changed. */
  onnxc_status (*set_state)(onnxc_session* session, const onnxc_value* states, size_t count, onnxc_error* error);
  /* Keeps the first `length` positions of the state that grows. */
  onnxc_status (*rewind_state)(onnxc_session* session, int64_t length, onnxc_error* error);
  /* The positions that the state that grows holds now. */
  int64_t (*get_state_length)(const onnxc_session* session);
  /* The CUcontext or cl_context in which to make buffers and streams. NULL for a model that runs on the CPU. */
  void* (*get_device_context)(const onnxc_model* model);
  /* Later runs use this cudaStream_t or in-order cl_command_queue, or for NULL one of the session's own. */
  onnxc_status (*set_stream)(onnxc_session* session, void* stream, onnxc_error* error);
  /* While profiling is on, `function` is called on the thread that runs the model. NULL stops that. */
  onnxc_status (*set_trace)(onnxc_session* session, onnxc_trace_function function, void* context, onnxc_error* error);

  /* Since version 3. */

  /* Random numbers follow from a seed and from the number of the run, which each run increases by one. This sets both.
   * A new session has an arbitrary seed, and starts at run 0. */
  onnxc_status (*set_seed)(onnxc_session* session, uint64_t seed, uint64_t next_run, onnxc_error* error);

  /* Since version 4. */

  /* Ends the session's own workers. Its runs then borrow get_threads() threads through `function`. */
  onnxc_status (*set_parallel_for)(onnxc_session* session, onnxc_parallel_for function, void* context,
                                   onnxc_error* error);

  /* The next eight are for a model that was compiled with --paged-state, which in turn refuses run and the calls that
   * read or change the state. */

  /* Makes an empty sequence. It takes no page. */
  onnxc_status (*create_sequence)(onnxc_session* session, onnxc_sequence_id* sequence, onnxc_error* error);
  /* Makes a sequence with the positions of `source`, whose pages it shares. */
  onnxc_status (*fork_sequence)(onnxc_session* session, onnxc_sequence_id source, onnxc_sequence_id* sequence,
                                onnxc_error* error);
  /* Keeps the first `length` positions. */
  onnxc_status (*rewind_sequence)(onnxc_session* session, onnxc_sequence_id sequence, int64_t length,
                                  onnxc_error* error);
  /* Freeing the session frees all its sequences. */
  onnxc_status (*free_sequence)(onnxc_session* session, onnxc_sequence_id sequence, onnxc_error* error);
  /* ONNXC_UNKNOWN if the session has no such sequence. */
  int64_t (*get_sequence_length)(const onnxc_session* session, onnxc_sequence_id sequence);
  /* As run, where row k of the inputs continues sequences[k]. If it fails, no sequence has changed. */
  onnxc_status (*run_sequences)(onnxc_session* session, const onnxc_sequence_id* sequences, size_t sequence_count,
                                const onnxc_value* inputs, size_t input_count, onnxc_value* outputs,
                                size_t output_count, onnxc_error* error);
  /* A later run that would have more pages than this in use fails with ONNXC_OUT_OF_PAGES. 0 lifts the limit. */
  onnxc_status (*set_page_limit)(onnxc_session* session, int64_t pages, onnxc_error* error);
  /* Set usage->struct_size first. */
  onnxc_status (*get_page_usage)(const onnxc_session* session, onnxc_page_usage* usage, onnxc_error* error);
} onnxc_api;

/* The type of "onnxc_get_api", which every shared library exports for dlsym. Pass the version that you need. It gives
 * NULL if the library is older than that. */
typedef const onnxc_api* (*onnxc_get_api_function)(uint32_t version);

static inline onnxc_value onnxc_input(const char* name, onnxc_type type, size_t rank, const int64_t* shape,
                                      const void* data) {
  onnxc_value value = {sizeof(onnxc_value), name, ONNXC_TENSOR, type, rank, shape, data, 0, NULL, 0, 0, NULL};
  return value;
}

static inline onnxc_value onnxc_output(const char* name, void* buffer, size_t capacity) {
  onnxc_value value = {sizeof(onnxc_value), name, ONNXC_TENSOR, 0, 0, NULL, NULL, 0, buffer, capacity, 0, NULL};
  return value;
}

static inline onnxc_value onnxc_sequence(const char* name, const onnxc_value* items, size_t item_count) {
  onnxc_value value = {sizeof(onnxc_value), name, ONNXC_SEQUENCE, 0, 0, NULL, NULL, 0, NULL, 0, item_count, items};
  return value;
}

static inline onnxc_value onnxc_absent(const char* name) {
  onnxc_value value = {sizeof(onnxc_value), name, ONNXC_ABSENT, 0, 0, NULL, NULL, 0, NULL, 0, 0, NULL};
  return value;
}

#ifdef __cplusplus
}
#endif

#endif
