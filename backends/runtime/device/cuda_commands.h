#pragma once

#include "backends/runtime/device/cuda_api.h"
#include "backends/runtime/device/driver.h"

namespace onnxc::runtime::cuda {

/// What stays the same in a launch or a transfer when sizes and addresses change. Those are its values: the blocks
/// along x, then `address_count` addresses, then scalars. A transfer has those that the kernel for transfers takes: a
/// target, a source and a number of bytes.
struct Command {
  enum class Kind : uint32_t { launch, copy, upload, download, clear };

  /// Null if no kernel can stand for it: for a clear, and in a library without kernels.
  Function function;
  Kind kind;
  uint32_t blocks_y;
  uint32_t blocks_z;
  uint32_t threads;
  uint32_t shared_bytes;
  int32_t first_failure;
  uint32_t address_count;
  uint32_t value_count;

  bool operator==(const Command&) const = default;
};

struct CommandList {
  device::List<Command> commands;
  device::List<int64_t> values;

  /// Calls `visit(k, first)` for each command k, whose values start at `first`, until that gives false.
  template <class Visit>
  bool all_of(const Visit& visit) const {
    for (int64_t k = 0, first = 0; k < commands.size(); first += commands[k++].value_count) {
      if (!visit(k, first)) return false;
    }
    return true;
  }

  void clear() {
    commands.clear();
    values.clear();
  }
};

/// Hands commands to the driver, whose context must be current.
class CommandWriter {
 public:
  CommandWriter(const Api& api, Context context) : api_(api), context_(context) {}

  /// Must come before the command is written. False if there is no memory.
  [[nodiscard]] bool make_room(const Command& command) {
    const int64_t missing = command.value_count + 1 - parameters_.size();
    return missing <= 0 || parameters_.extend(missing) != nullptr;
  }

  Result issue(const Command& command, const int64_t* values, Stream stream) {
    using enum Command::Kind;
    if (command.kind == launch) {
      const KernelNode node = kernel_node(command, values, values[0], nullptr);
      return api_.cuLaunchKernel(node.function, node.blocks[0], node.blocks[1], node.blocks[2], command.threads, 1, 1,
                                 node.shared_bytes, stream, node.arguments, nullptr);
    }
    const auto [target, source, bytes] = transfer_of(values);
    if (command.kind == copy) return api_.cuMemcpyDtoDAsync_v2(target, source, bytes, stream);
    if (command.kind == upload) return api_.cuMemcpyHtoDAsync_v2(target, source, bytes, stream);
    if (command.kind == download) return api_.cuMemcpyDtoHAsync_v2(target, source, bytes, stream);
    return api_.cuMemsetD8Async(target, 0, bytes, stream);
  }

  /// A graph whose nodes follow each other. Nothing is added after a failure. Capturing a stream would be shorter, but
  /// meanwhile no other thread of the program could wait for the device.
  struct Chain {
    Graph graph = nullptr;
    Node last = nullptr;
    Result result = success;
  };

  void append(Chain& chain, const Command& command, const int64_t* values) {
    using enum Command::Kind;
    if (command.kind == launch) return append_kernel(chain, command, values, values[0], nullptr);
    const Transfer transfer = transfer_of(values);
    if (command.kind != clear)
      return append_copy(chain, command.kind, transfer.target, transfer.source, transfer.bytes);
    const FillNode node{.target = transfer.target, .element_bytes = 1, .elements = transfer.bytes};
    add_node(chain, api_.cuGraphAddMemsetNode, &node, context_);
  }

  /// See device::Call for `changes`.
  void append_kernel(Chain& chain, const Command& command, const int64_t* values, int64_t blocks, const char* changes) {
    const KernelNode node = kernel_node(command, values, blocks, changes);
    add_node(chain, api_.cuGraphAddKernelNode_v2, &node);
  }

  void append_copy(Chain& chain, Command::Kind kind, const char* target, const char* source, size_t bytes) {
    const auto side = [&](const char* address, Command::Kind on_host) {
      return kind == on_host ? CopyNode::Side{.memory = host_memory, .host = address}
                             : CopyNode::Side{.memory = device_memory, .device = address};
    };
    const CopyNode node{side(source, Command::Kind::upload), side(target, Command::Kind::download), bytes};
    add_node(chain, api_.cuGraphAddMemcpyNode, &node, context_);
  }

 private:
  struct Transfer {
    char* target;
    const char* source;
    size_t bytes;
  };

  static Transfer transfer_of(const int64_t* values) {
    return {reinterpret_cast<char*>(values[1]), reinterpret_cast<const char*>(values[2]),
            static_cast<size_t>(values[3])};
  }

  /// It is valid until the next call. The driver only reads the parameters.
  KernelNode kernel_node(const Command& command, const int64_t* values, int64_t blocks, const char* changes) {
    void** next = parameters_.begin();
    for (uint32_t k = 1; k < command.value_count; ++k) *next++ = const_cast<int64_t*>(values + k);
    *next++ = const_cast<int32_t*>(&command.first_failure);
    changes_ = changes;
    *next = static_cast<void*>(&changes_);
    return {command.function,
            {static_cast<uint32_t>(blocks), command.blocks_y, command.blocks_z},
            {command.threads, 1, 1},
            command.shared_bytes,
            parameters_.begin()};
  }

  template <class Add, class... Arguments>
  static void add_node(Chain& chain, Add add, Arguments... arguments) {
    if (chain.result != success) return;
    const Node before = chain.last;
    chain.result =
        add(&chain.last, chain.graph, before == nullptr ? nullptr : &before, before == nullptr ? 0 : 1, arguments...);
  }

  const Api& api_;
  const Context context_;
  device::List<void*> parameters_;
  const char* changes_ = nullptr;
};

}  // namespace onnxc::runtime::cuda
