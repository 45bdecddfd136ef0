#pragma once

#include "backends/runtime/device/cuda_api.h"
#include "backends/runtime/device/device.h"
#include "backends/runtime/device/driver.h"

namespace onnxc::runtime::cuda {

/// Work that is held back, so that a list that has been seen before can go to the device as one graph.
/// The context must be current in submit() and drop_graphs().
class Batch {
 public:
  enum class Kind : int64_t { launch, copy, upload, download, clear };

  Batch(const Api& api, Context context) : api_(api), context_(context) {}

  // False if there is no memory.

  [[nodiscard]] bool add_launch(Function function, const device::KernelSymbol& symbol, const device::Call& call) {
    const auto count = static_cast<int64_t>(call.buffers.count + 2 + call.scalars.count + 2);
    int64_t* argument = add({.kind = Kind::launch,
                             .function = function,
                             .blocks = {uint32_t(call.blocks[0]), uint32_t(call.blocks[1]), uint32_t(call.blocks[2])},
                             .threads = symbol.threads_per_block,
                             .bytes = symbol.shared_bytes,
                             .argument_count = count});
    if (argument == nullptr) return false;
    for (void* buffer : call.buffers) *argument++ = reinterpret_cast<int64_t>(buffer);
    *argument++ = reinterpret_cast<int64_t>(call.scratch);
    *argument++ = reinterpret_cast<int64_t>(call.failure);
    for (const int64_t scalar : call.scalars) *argument++ = scalar;
    // The driver reads the low half of this word.
    *argument++ = call.first_failure;
    *argument = 0;
    return true;
  }

  /// Host memory must be pinned, and stay as it is until the work is done.
  [[nodiscard]] bool add_transfer(Kind kind, char* target, const char* source, int64_t bytes) {
    return add({.kind = kind, .target = target, .source = source, .bytes = bytes}) != nullptr;
  }

  /// A long loop must not keep the device waiting, nor take memory without bound.
  [[nodiscard]] bool is_full() const { return count_ >= most_commands; }

  /// Leaves the batch empty, also after a failure.
  Result submit(Stream stream) {
    const Executable graph = count_ >= fewest_for_a_graph ? find_graph() : nullptr;
    const Result result = graph != nullptr ? api_.cuGraphLaunch(graph, stream)
                                           : for_each([&](const Command& command) { return issue(command, stream); });
    words_.clear();
    count_ = 0;
    return result;
  }

  void drop_graphs() {
    for (Seen& seen : seen_) forget(seen);
  }

 private:
  static constexpr int64_t most_commands = 4096;
  /// Launching a graph takes about as long as two plain launches.
  static constexpr int64_t fewest_for_a_graph = 3;
  static constexpr int remembered_lists = 16;

  /// It has no padding, so that lists compare as bytes. A word for each argument follows it.
  struct Command {
    Kind kind;
    Function function;
    uint32_t blocks[3];
    uint32_t threads;
    char* target;
    const char* source;
    /// Of a launch, its dynamic shared memory.
    int64_t bytes;
    int64_t argument_count;
  };
  static_assert(__has_unique_object_representations(Command));
  static constexpr int64_t command_words = sizeof(Command) / sizeof(int64_t);

  struct Seen {
    device::List<int64_t> words;
    Executable graph = nullptr;
    int64_t times = 0;
    int64_t last_use = 0;
  };

  /// Returns the place of its arguments.
  int64_t* add(const Command& command) {
    const int64_t missing = command.argument_count - pointers_.size();
    if (missing > 0 && pointers_.extend(missing) == nullptr) return nullptr;
    int64_t* words = words_.extend(command_words + command.argument_count);
    if (words == nullptr) return nullptr;
    __builtin_memcpy(words, &command, sizeof command);
    ++count_;
    return words + command_words;
  }

  /// Up to the first failure. During each visit, `pointers_` point at the command's arguments.
  template <class Visit>
  Result for_each(const Visit& visit) {
    for (int64_t* word = words_.begin(); word != words_.end();) {
      Command command;
      __builtin_memcpy(&command, word, sizeof command);
      word += command_words;
      for (int64_t k = 0; k < command.argument_count; ++k) pointers_[k] = word++;
      if (const Result result = visit(command); result != success) return result;
    }
    return success;
  }

  Result issue(const Command& command, Stream stream) const {
    const auto& [kind, function, blocks, threads, target, source, bytes, argument_count] = command;
    if (kind == Kind::copy) return api_.cuMemcpyDtoDAsync_v2(target, source, bytes, stream);
    if (kind == Kind::upload) return api_.cuMemcpyHtoDAsync_v2(target, source, bytes, stream);
    if (kind == Kind::download) return api_.cuMemcpyDtoHAsync_v2(target, source, bytes, stream);
    if (kind == Kind::clear) return api_.cuMemsetD8Async(target, 0, bytes, stream);
    return api_.cuLaunchKernel(function, blocks[0], blocks[1], blocks[2], threads, 1, 1, bytes, stream,
                               pointers_.begin(), nullptr);
  }

  /// Adds the command after the node `last`, if there is one, and makes it the last.
  Result append(const Command& command, Graph graph, Node& last) const {
    const auto& [kind, function, blocks, threads, target, source, bytes, argument_count] = command;
    const Node before = last;
    const size_t count = before == nullptr ? 0 : 1;
    const Node* after = before == nullptr ? nullptr : &before;
    if (kind == Kind::launch) {
      const KernelNode node{
          function, {blocks[0], blocks[1], blocks[2]}, {threads, 1, 1}, uint32_t(bytes), pointers_.begin()};
      return api_.cuGraphAddKernelNode_v2(&last, graph, after, count, &node);
    }
    if (kind == Kind::clear) {
      const FillNode node{.target = target, .element_bytes = 1, .elements = size_t(bytes)};
      return api_.cuGraphAddMemsetNode(&last, graph, after, count, &node, context_);
    }
    const auto side = [](const char* address, bool on_host) {
      return on_host ? CopyNode::Side{.memory = host_memory, .host = address}
                     : CopyNode::Side{.memory = device_memory, .device = address};
    };
    const CopyNode node{side(source, kind == Kind::upload), side(target, kind == Kind::download), size_t(bytes)};
    return api_.cuGraphAddMemcpyNode(&last, graph, after, count, &node, context_);
  }

  /// Null if the driver refuses. Capturing a stream would be shorter, but meanwhile no other thread of the program
  /// could wait for the device.
  Executable make_graph() {
    Graph graph = nullptr;
    if (api_.cuGraphCreate(&graph, 0) != success) return nullptr;
    Node last = nullptr;
    Executable executable = nullptr;
    Result result = for_each([&](const Command& command) { return append(command, graph, last); });
    if (result == success) result = api_.cuGraphInstantiateWithFlags(&executable, graph, 0);
    api_.cuGraphDestroy(graph);
    return result == success ? executable : nullptr;
  }

  /// A graph costs more to make than one use saves, so a list gets one when it comes the second time.
  Executable find_graph() {
    Seen* oldest = seen_;
    for (Seen& seen : seen_) {
      if (seen.last_use < oldest->last_use) oldest = &seen;
      if (seen.words.size() != words_.size() || memcmp(seen.words.begin(), words_.begin(), words_.bytes()) != 0)
        continue;
      seen.last_use = ++clock_;
      if (++seen.times == 2) seen.graph = make_graph();
      return seen.graph;
    }
    forget(*oldest);
    if (int64_t* copy = oldest->words.extend(words_.size())) memcpy(copy, words_.begin(), words_.bytes());
    oldest->times = 1;
    oldest->last_use = ++clock_;
    return nullptr;
  }

  /// The driver frees a graph that is still running once it ends.
  void forget(Seen& seen) const {
    if (seen.graph != nullptr) api_.cuGraphExecDestroy(seen.graph);
    seen.graph = nullptr;
    seen.words.clear();
  }

  const Api& api_;
  const Context context_;
  device::List<int64_t> words_;
  int64_t count_ = 0;
  device::List<void*> pointers_;
  Seen seen_[remembered_lists];
  int64_t clock_ = 0;
};

}  // namespace onnxc::runtime::cuda
