#pragma once

#include "backends/runtime/device/cuda_graphs.h"
#include "backends/runtime/device/device.h"

namespace onnxc::runtime::cuda {

/// The work between two waits. While it starts like an earlier list, it is held back, to go to the device as one graph.
/// Once it does not, each command is due at once, so that the device works while the host goes on.
/// The context must be current in submit_due(), submit() and release().
class Batch {
 public:
  /// `transfer_kernel` may be null.
  Batch(const Api& api, Context context, Function transfer_kernel)
      : api_(api), transfer_kernel_(transfer_kernel), writer_(api, context), graphs_(api, writer_) {}

  // False if there is no memory.

  [[nodiscard]] bool add_launch(Function function, const device::KernelSymbol& symbol, const device::Call& call) {
    const auto addresses = static_cast<uint32_t>(call.buffers.count + 2);
    int64_t* value = add({.function = function,
                          .kind = Command::Kind::launch,
                          .blocks_y = static_cast<uint32_t>(call.blocks[1]),
                          .blocks_z = static_cast<uint32_t>(call.blocks[2]),
                          .threads = symbol.threads_per_block,
                          .shared_bytes = symbol.shared_bytes,
                          .first_failure = call.first_failure,
                          .address_count = addresses,
                          .value_count = static_cast<uint32_t>(1 + addresses + call.scalars.count)},
                         call.blocks[0]);
    if (value == nullptr) return false;
    for (void* buffer : call.buffers) *value++ = reinterpret_cast<int64_t>(buffer);
    *value++ = reinterpret_cast<int64_t>(call.scratch);
    *value++ = reinterpret_cast<int64_t>(call.failure);
    for (const int64_t scalar : call.scalars) *value++ = scalar;
    return true;
  }

  /// Host memory must be pinned, and stay as it is until the work is done.
  [[nodiscard]] bool add_transfer(Command::Kind kind, char* target, const char* source, int64_t bytes) {
    int64_t* value = add({.function = kind == Command::Kind::clear ? nullptr : transfer_kernel_,
                          .kind = kind,
                          .blocks_y = 1,
                          .blocks_z = 1,
                          .threads = transfer_threads,
                          .address_count = 2,
                          .value_count = 4},
                         (bytes - 1) / (transfer_threads * transfer_bytes_per_thread) + 1);
    if (value == nullptr) return false;
    value[0] = reinterpret_cast<int64_t>(target);
    value[1] = reinterpret_cast<int64_t>(source);
    value[2] = bytes;
    return true;
  }

  [[nodiscard]] bool has_work_due() const { return !is_held_back_ || is_full(); }
  Result submit_due(Stream stream) {
    const Result result = is_full() ? submit(stream) : issue(stream);
    if (result != success) clear();
    return result;
  }

  /// Leaves the batch empty, also after a failure.
  Result submit(Stream stream) {
    const Executable graph = list_.commands.size() >= fewest_for_a_graph ? graphs_.find(list_, stream) : nullptr;
    const Result result = graph != nullptr ? api_.cuGraphLaunch(graph, stream) : issue(stream);
    clear();
    return result;
  }

  void note_wait() { graphs_.note_wait(); }
  void release() { graphs_.release(); }

 private:
  /// A long loop must not keep the device waiting, nor take memory without bound.
  static constexpr int64_t most_commands = 4096;
  /// Launching a graph takes about as long as two plain launches.
  static constexpr int64_t fewest_for_a_graph = 3;

  [[nodiscard]] bool is_full() const { return list_.commands.size() >= most_commands; }

  /// Returns the place of its addresses and scalars.
  int64_t* add(const Command& command, int64_t blocks) {
    if (!writer_.make_room(command) || !list_.commands.make_room(1) || !list_.values.make_room(command.value_count))
      return nullptr;
    if (list_.commands.size() == 0) graphs_.start_list();
    *list_.commands.extend(1) = command;
    int64_t* values = list_.values.extend(command.value_count);
    values[0] = blocks;
    is_held_back_ = graphs_.may_resemble(list_);
    return values + 1;
  }

  /// Those that have not been issued yet, up to the first failure.
  Result issue(Stream stream) {
    for (; issued_ < list_.commands.size(); issued_values_ += list_.commands[issued_++].value_count) {
      const Result result = writer_.issue(list_.commands[issued_], &list_.values[issued_values_], stream);
      if (result != success) return result;
    }
    return success;
  }

  void clear() {
    list_.clear();
    issued_ = 0;
    issued_values_ = 0;
  }

  const Api& api_;
  const Function transfer_kernel_;
  CommandWriter writer_;
  GraphCache graphs_;
  CommandList list_;
  int64_t issued_ = 0;
  int64_t issued_values_ = 0;
  bool is_held_back_ = false;
};

}  // namespace onnxc::runtime::cuda
