#pragma once

#include "backends/runtime/core/program.h"

// What the runtime needs of an accelerator. Each artifact links one of the files in this folder that implement it.
//
// A device address is a `char*` that the host never follows. Adding an offset to one gives an address in the same
// allocation, also where the driver has only handles.

namespace onnxc::runtime::device {

/// Of every buffer that a kernel is given.
inline constexpr int64_t buffer_alignment = 16;

/// The failure word is the first of so many bytes, which start as zeros. Kernels may keep counters in those from
/// `first_counter_byte` on, and must leave them zero.
inline constexpr int64_t status_bytes = 64 << 10;
inline constexpr int64_t first_counter_byte = 256;

struct Image {
  /// See backends::DeviceImage. Each architecture has one or more images, which together hold every kernel.
  const char* architecture;
  /// A zero follows the last byte.
  Table<char> bytes;
};

struct KernelSymbol {
  /// Null for a kernel that runs on the CPU.
  const char* name;
  uint32_t threads_per_block;
  uint32_t shared_bytes;
};

struct Code {
  Table<Image> images;
  Table<KernelSymbol> kernels;
};

/// One launch. The kernel's parameters are, in order: each buffer, the scratch memory, the failure word, each scalar as
/// an i64, and `first_failure` as an i32. In CUDA, each of the addresses is a pointer. In OpenCL, it is a
/// `__global char*` and then an i64 to add to it; a null address is a null buffer.
///
/// A CUDA kernel has one more, `const long* changes`, which lets a graph be replayed with other arguments. If it is not
/// null, blocks from `changes[0]` on along x end at once, and `changes[1 + k]` is added to parameter k, for all before
/// `first_failure`. So no kernel may read the size of its grid.
///
/// A kernel reports its k-th failure by storing `first_failure + k` in the i32 failure word if that is zero. Later
/// launches still run, so no kernel may trust positions from an earlier one.
struct Call {
  /// In Code::kernels.
  uint32_t kernel;
  int32_t first_failure;
  /// None is zero.
  int64_t blocks[3];
  Table<void*> buffers;
  Table<int64_t> scalars;
  char* scratch;
  char* failure;
};

/// A device with one model's kernels loaded. Any number of threads may use it at once.
struct Context;
/// Work that runs in order. One thread at a time uses it, though not always the same one.
struct Queue;

/// False in an artifact for the CPU alone, where nothing else here is called.
bool is_linked();

onnxc_status open(const Code& code, int64_t device_id, Context** context, onnxc_error* error);
/// Its queues and memory have been freed.
void close(Context* context);
/// The cl_context or CUcontext, in which callers make the buffers and streams that they pass.
void* native_context(const Context* context);

/// Aligned to 256 bytes. `bytes` is positive. Gives ONNXC_OUT_OF_MEMORY if the device has too little.
onnxc_status allocate(Context* context, int64_t bytes, char** address, onnxc_error* error);
/// No queue has unfinished work that uses it.
void release(Context* context, char* address);

/// `stream` is the caller's cudaStream_t or in-order cl_command_queue, or null for one of the queue's own.
onnxc_status create_queue(Context* context, void* stream, Queue** queue, onnxc_error* error);
/// Waits for its work.
void free_queue(Queue* queue);

/// The address of a caller's CUDA pointer or cl_mem, which must hold `bytes`. It lasts until forget_borrowed().
onnxc_status borrow(Queue* queue, const void* native, int64_t bytes, char** address, onnxc_error* error);
void forget_borrowed(Queue* queue);

// These may hold work back until finish(). Sizes are positive.

onnxc_status launch(Queue* queue, const Call& call, onnxc_error* error);
onnxc_status copy(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error);
onnxc_status clear(Queue* queue, char* target, int64_t bytes, onnxc_error* error);
/// `source` may change once this returns.
onnxc_status upload(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error);
/// Nothing else may touch `target` until finish(), which fills it at the latest.
onnxc_status download(Queue* queue, char* target, const char* source, int64_t bytes, onnxc_error* error);

/// Returns when all earlier work is done.
onnxc_status finish(Queue* queue, onnxc_error* error);

}  // namespace onnxc::runtime::device
