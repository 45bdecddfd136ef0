#pragma once

#include "backends/runtime/interface.h"

// The tables that the compiler writes and the runtime follows. Both are in one artifact, so this layout may change
// freely. No struct has padding, which keeps artifacts reproducible.

namespace onnxc::runtime {

/// A place in a session's array of integers: a constant, a symbol, a variable or the result of a SlotOperation.
using Slot = uint32_t;
/// A place in a session's array of pointers. Some cells also refer to storage, which can grow.
using Cell = uint32_t;

inline constexpr Cell weights_cell = 0;
inline constexpr Cell arena_cell = 1;
inline constexpr Cell first_free_cell = 2;
inline constexpr int64_t most_threads = 1024;
/// A tensor has at most 32 axes, and strings one more for their bytes.
inline constexpr size_t most_axes = 33;

template <class T>
struct Table {
  const T* items;
  uint64_t count;

  [[nodiscard]] const T* begin() const { return items; }
  [[nodiscard]] const T* end() const { return items + count; }
  const T& operator[](uint64_t k) const { return items[k]; }
};

/// With a device, all memory exists twice with one layout: on the host and on the device. A set of these says which
/// copies hold a value.
using Sides = uint32_t;
inline constexpr Sides on_host = 1;
inline constexpr Sides on_device = 2;
inline constexpr Sides on_both = on_host | on_device;

struct Address {
  Cell cell;
  Slot offset;
};

struct SlotOperation {
  /// Division rounds down, and gives zero for a zero divisor, as does mod.
  enum class Op : uint32_t { add, multiply, floor_div, mod, min, max, less };
  Op op;
  Slot result;
  Slot left;
  Slot right;
};

/// Returns false on overflow.
inline bool apply(SlotOperation::Op op, int64_t a, int64_t b, int64_t& result) {
  using enum SlotOperation::Op;
  if (op == add) return !__builtin_add_overflow(a, b, &result);
  if (op == multiply) return !__builtin_mul_overflow(a, b, &result);
  if (op == less) {
    result = a < b ? 1 : 0;
  } else if (op == min || op == max) {
    result = (a < b) == (op == min) ? a : b;
  } else if (b == 0 || b == -1) {
    return !__builtin_mul_overflow(a, op == mod ? 0 : b, &result);
  } else {
    const bool rounds = a % b != 0 && (a < 0) != (b < 0);
    result = op == mod ? a % b + (rounds ? b : 0) : a / b - (rounds ? 1 : 0);
  }
  return true;
}

struct Step {
  enum class Kind : uint32_t {
    launch,         ///< launches[index].
    call,           ///< callees[index] of the present CallPath, whose cells earlier steps have set.
    check,          ///< checks[index].
    compute,        ///< varying_operations[index].
    point,          ///< The target's cell becomes the source address, without storage.
    share,          ///< The target's cell becomes a copy of the source's, with its storage.
    allocate,       ///< If the target's cell has storage, that grows to `slot` bytes and keeps its contents.
    copy,           ///< `slot` bytes, on the Sides in `index`.
    transfer,       ///< `slot` bytes at the target, from the other side to the one in `index`.
    assign,         ///< `slot` takes the value of slot `index`.
    load_int,       ///< `slot` takes the i64 at the source.
    load_flag,      ///< `slot` takes the boolean at the source.
    store_int,      ///< The i64 at the target takes the value of `slot`.
    store_run_key,  ///< Writes an ir::RunKey at the target.
    jump_unless,    ///< To step `index` of this function, if `slot` is zero.
    /// Strands follow, up to step `index`. They are independent, and may run at once. What they leave in slots and
    /// cells is not read afterwards. `slot` estimates the cycles of their largest launch.
    fork,
    strand,  ///< Its steps end before step `index`. `slot` estimates their cycles.
  };
  Kind kind;
  uint32_t index;
  Slot slot;
  Address target;
  Address source;
};

/// See backends::KernelLaunch.
using Kernel = int32_t (*)(void* const* buffers, const int64_t* scalars, int64_t first_task, int64_t end_task,
                           void* scratch);

struct LaunchSizes {
  Slot tasks;
  Slot scratch_bytes;
  Slot cycles;
  Slot flops;
  Slot bytes;
  Slot closing_tasks;
  Slot closing_cycles;
  Slot closing_rounds;
  Slot common_bytes;
};

struct DeviceLaunch {
  uint32_t kernel;
  Slot blocks[3];
};

struct Launch {
  /// Null on a device.
  Kernel kernel;
  DeviceLaunch device;
  Table<Address> buffers;
  Table<Slot> scalars;
  LaunchSizes sizes;
  /// Counted from the first message of a CallPath.
  uint32_t first_failure;
  uint32_t failure_count;
  uint32_t unused;
  const char* name;
  const char* kind;
  const char* function;
  Table<const char*> nodes;
};

struct Check {
  Slot left;
  Slot right;
  uint32_t at_most;
  /// Counted from the first message of a CallPath.
  uint32_t failure;
  /// That message for the first path to its function, which is the one to blame before a run.
  uint32_t first_message;
};

/// A function, as one chain of calls reaches it. Each has messages of its own, which name those calls.
struct CallPath {
  uint32_t function;
  uint32_t first_message;
  /// Other paths, one for each call step of the function.
  Table<uint32_t> callees;
};

struct Axis {
  Slot size;
  uint32_t depends_on_data;
  /// Of an input: the first axis that has this size, and the sizes allowed.
  uint32_t first_input;
  uint32_t first_axis;
  int64_t min;
  int64_t max;
};

/// An input or an output.
struct Port {
  Table<Axis> axes;
  /// As messages spell them: `"ids"`, and `int64 [batch, 128]`.
  const char* quoted_name;
  const char* type_text;
  Cell cell;
  Slot bytes;
  uint32_t alignment;
  uint32_t depends_on_data;
  /// Of a caller's port, which has only these and the texts.
  uint32_t first_part;
  uint32_t part_count;
  /// Where the program reads an input, or leaves an output.
  Sides sides;
  /// Of an output that is state: it is left in the memory of the input.
  uint32_t in_place;
};

/// One module's steps.
struct Program {
  /// Plain tensors: what the caller feeds, then what the init operations gave, then the state.
  Table<Port> inputs;
  /// What the caller gets, then the state.
  Table<Port> outputs;
  /// For each state, the sizes that it starts with.
  Table<Table<Slot>> first_shapes;

  Table<int64_t> initial_slots;
  /// These need only the inputs' shapes, and are evaluated in this order when those change.
  Table<SlotOperation> shape_operations;
  /// These depend on data, and steps evaluate them.
  Table<SlotOperation> varying_operations;
  Table<Check> checks;
  /// Those that every run passes and that need only the inputs' shapes.
  Table<uint32_t> shape_checks;
  Table<Launch> launches;
  Table<Table<Step>> functions;
  /// The entry's is the first.
  Table<CallPath> call_paths;
  /// For checks and kernels that fail. A device's failure word holds a position in these, plus one.
  Table<const char*> messages;
  /// The cells that have storage of their own.
  Table<Cell> storage_cells;

  uint32_t cell_count;
  uint32_t most_buffers;
  uint32_t most_scalars;
  Slot threads;
  Slot arena_bytes;
  /// The number of its first launch among all those of the library.
  uint32_t first_launch;
};

/// The code for one kind of CPU.
struct Flavor {
  Table<const char*> features;
  /// Specializations, and last the general program, which takes every shape.
  Table<Program> programs;
  /// None or one: the init operations, which run when the model is loaded.
  Table<Program> loader;
  /// None or one: it takes what the general program refuses only because dimensions of one name differ.
  Table<Program> untied;
};

/// A tensor that a session keeps from run to run.
struct State {
  /// All the states of a paged model are `by_sequence`: the pool of each cache, which is [pages, outer, page size,
  /// inner], then the page table [rows, pages of the longest], and last the new positions [rows, count].
  enum class Rewind : uint32_t { cut, keep, refuse, by_sequence };
  /// The axis that grows, or -1.
  int64_t axis;
  int64_t capacity;
  /// The output of the loader that it starts as, or -1 for zeros.
  int64_t first_value;
  /// Whether its memory has room for the capacity along the axis. Otherwise it is dense.
  uint16_t has_room;
  /// Whether it stays as it is when a run gives an empty tensor for it.
  uint16_t ignores_empty;
  Rewind rewind;
};

/// What a file of weights starts with. This is a stored format.
struct WeightsHeader {
  char magic[8];
  uint64_t format;
  /// A hash of the weights and their places.
  uint64_t id[2];
  uint64_t offset;
  uint64_t bytes;
};

namespace device {
struct Code;
}

struct Library {
  onnxc_model_info info;
  /// By onnxc_type; null where there is none.
  Table<const char*> type_names;
  /// Null items if they are in a file.
  Table<char> weights;
  /// Null if the weights are embedded.
  const char* weights_file;
  WeightsHeader weights_header;
  /// The first that the CPU can run is taken.
  Table<Flavor> flavors;
  const device::Code* device_code;
  int64_t device_id;

  /// Parts of a general program's ports, without their cells: the plain tensors that a caller feeds and gets.
  Table<Port> inputs;
  Table<Port> outputs;
  Table<Port> state_ports;
  /// For all the ports of a program.
  const onnxc_value_info* const* input_infos;
  const onnxc_value_info* const* output_infos;
  /// As in `info`, where a port may be a bundle of plain tensors.
  Table<Port> caller_inputs;
  Table<Port> caller_outputs;
  Table<State> states;
  uint64_t has_bundles;
};

}  // namespace onnxc::runtime
