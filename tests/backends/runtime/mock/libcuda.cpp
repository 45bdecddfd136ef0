#include "tests/backends/runtime/mock/libcuda.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "backends/runtime/device/cuda_api.h"
#include "tests/backends/runtime/ptx/executor.h"

#define REQUIRE(condition) ((condition) ? void() : refuse(__func__, #condition))
/// Starts a function that always succeeds, or one that mock_cuda_fail() can hit.
#define ENTER()                               \
  const std::lock_guard lock(driver().mutex); \
  ++driver().counts[__func__]
#define ENTER_OR_FAIL() \
  ENTER();              \
  if (--driver().calls_to_failure == 0) return unknown_error

namespace onnxc::runtime::cuda {

using Work = std::vector<std::function<void()>>;

struct OpaqueContext {
  int references = 0;
  int objects = 0;
  ptx::Memory memory;
  /// After a kernel's fault the context is of no use any more.
  bool has_faulted = false;
};
struct OpaqueFunction {
  std::string name;
  Context owner;
  std::weak_ptr<ptx::Module> code;
  int64_t most_dynamic_shared_bytes;
};
struct OpaqueModule {
  std::shared_ptr<ptx::Module> code;
  std::map<std::string, OpaqueFunction> functions;
};
struct OpaqueStream {
  Context owner;
  Work pending;
};
struct OpaqueGraph {
  Work steps;
};
struct OpaqueExecutable {
  Work steps;
};

namespace {

constexpr Result invalid_value = 1;
constexpr Result unknown_error = 999;
constexpr Result no_binary_for_gpu = 209;
constexpr Result invalid_ptx = 218;
constexpr Result launch_failed = 719;
constexpr int capabilities[] = {990, 90, 86, 87};
constexpr int64_t default_shared_bytes = 48 << 10;
constexpr size_t device_bytes = size_t{2} << 30;
/// A host that follows a device address crashes.
constexpr uintptr_t device_bit = uintptr_t{1} << 55;

struct Allocation {
  size_t bytes;
  Context owner;
};

struct Driver {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t> counts;
  int64_t calls_to_failure = 0;
  OpaqueContext contexts[std::size(capabilities)];
  std::string fault;
  /// Pinned memory too.
  std::map<const char*, Allocation, std::greater<>> allocations;
};

Driver& driver() {
  static Driver state;
  return state;
}

std::vector<Context>& context_stack() {
  thread_local std::vector<Context> stack;
  return stack;
}

[[noreturn]] void refuse(const char* function, const char* condition) {
  std::fprintf(stderr, "mock libcuda: %s requires %s\n", function, condition);
  std::abort();
}

Context current() {
  REQUIRE(!context_stack().empty() && context_stack().back()->references > 0);
  return context_stack().back();
}

template <class T>
Result make(T** handle, T object) {
  ++current()->objects;
  *handle = new T(std::move(object));
  return success;
}

template <class T>
Result unmake(T* handle) {
  --current()->objects;
  delete handle;
  return success;
}

const Allocation* allocation_of(const char* address, size_t bytes) {
  const auto found = driver().allocations.lower_bound(address);
  const bool inside = found != driver().allocations.end() && address + bytes <= found->first + found->second.bytes;
  return inside ? &found->second : nullptr;
}

char* follow(const char* address, size_t bytes, int memory = device_memory) {
  const auto bits = reinterpret_cast<uintptr_t>(address);
  REQUIRE(((bits & device_bit) != 0) == (memory == device_memory));
  REQUIRE(memory == host_memory ||
          (allocation_of(address, bytes) && allocation_of(address, bytes)->owner == current()));
  return reinterpret_cast<char*>(bits & ~device_bit);
}

Result allocate(char** address, size_t bytes, uintptr_t mark) {
  REQUIRE(bytes > 0);
  if (bytes > device_bytes) return out_of_memory;
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, bytes) != 0) return out_of_memory;
  const std::span data(static_cast<std::byte*>(memory), bytes);
  if (mark == device_bit) std::ranges::fill(data, ptx::poison);
  *address = reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(memory) | mark);
  current()->memory.add(reinterpret_cast<uint64_t>(*address), data);
  driver().allocations[*address] = {bytes, current()};
  ++current()->objects;
  return success;
}

Result release(char* address, int memory) {
  std::free(follow(address, 1, memory));
  REQUIRE(driver().allocations.erase(address) == 1);
  current()->memory.remove(reinterpret_cast<uint64_t>(address));
  --current()->objects;
  return success;
}

Result report(const ptx::Fault& fault, Result result) {
  driver().fault = fault.what();
  std::fprintf(stderr, "mock libcuda: %s\n", fault.what());
  return result;
}

/// The arguments are copied at once.
Work::value_type kernel_step(const KernelNode& node) {
  const auto& [function, blocks, threads, shared_bytes, pointers, unused] = node;
  REQUIRE(function->owner == current() && shared_bytes <= function->most_dynamic_shared_bytes);
  REQUIRE(std::ranges::count(blocks, 0) + std::ranges::count(threads, 0) == 0);
  REQUIRE(blocks[0] <= INT32_MAX && blocks[1] <= UINT16_MAX && blocks[2] <= UINT16_MAX);
  std::vector<int64_t> arguments;
  for (const int64_t bytes : function->code.lock()->signature(function->name).parameter_bytes) {
    const void* argument = pointers[arguments.size()];
    std::memcpy(&arguments.emplace_back(), argument, bytes);
  }
  const ptx::Grid grid{std::to_array(blocks), std::to_array(threads), shared_bytes};
  return [grid, arguments, kernel = *function] {
    REQUIRE(!kernel.code.expired());
    ++driver().counts["kernels"];
    driver().counts["blocks"] += grid.blocks[0];
    kernel.code.lock()->launch(kernel.name, grid, arguments, kernel.owner->memory);
  };
}

Work::value_type copy_step(const char* target, int to, const char* source, int from, size_t bytes) {
  return [=] { std::memcpy(follow(target, bytes, to), follow(source, bytes, from), bytes); };
}

Work::value_type fill_step(char* target, uint32_t value, size_t bytes) {
  return [=] { std::memset(follow(target, bytes), static_cast<int>(value), bytes); };
}

Result enqueue(Stream stream, Work::value_type step) {
  REQUIRE(stream->owner == current());
  stream->pending.push_back(std::move(step));
  return success;
}

/// Only a chain keeps the order of a stream. A node's handle is its number, from 1.
Result add_node(Node* node, Graph graph, const Node* after, size_t count, Work::value_type step) {
  REQUIRE(graph->steps.empty() ? count == 0 : count == 1 && *after == reinterpret_cast<Node>(graph->steps.size()));
  graph->steps.push_back(std::move(step));
  *node = reinterpret_cast<Node>(graph->steps.size());
  return success;
}

}  // namespace

extern "C" {

// A definition below that differs from its declaration here does not compile.
#define ONNXC_DECLARE(symbol, ...) Result symbol(__VA_ARGS__);
ONNXC_CUDA_FUNCTIONS(ONNXC_DECLARE)

int64_t mock_cuda_count(const char* name) {
  ENTER();
  if (std::strcmp(name, "depth") == 0) return std::ssize(context_stack());
  if (std::strcmp(name, "live") != 0) return driver().counts[name];
  int64_t live = 0;
  for (const OpaqueContext& context : driver().contexts) live += context.references + context.objects;
  return live;
}

void mock_cuda_fail(int64_t nth) { driver().calls_to_failure = nth; }

Result cuInit(uint32_t flags) {
  ENTER_OR_FAIL();
  REQUIRE(flags == 0);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && *visible == '\0' ? no_device : success;
}

Result cuGetErrorString(Result result, const char** text) {
  *text = result == out_of_memory ? "out of memory" : "unknown error";
  if (result == launch_failed || result == invalid_ptx) *text = driver().fault.c_str();
  return success;
}

Result cuDeviceGetCount(int* count) {
  ENTER_OR_FAIL();
  REQUIRE(driver().counts["cuInit"] > 0);
  *count = std::size(capabilities);
  return success;
}

Result cuDeviceGet(Device* device, int ordinal) {
  ENTER_OR_FAIL();
  REQUIRE(ordinal >= 0 && ordinal < std::ssize(capabilities));
  *device = ordinal;
  return success;
}

Result cuDeviceGetName(char* name, int capacity, Device device) {
  std::snprintf(name, capacity, "Mock %d", capabilities[device]);
  return success;
}

Result cuDeviceGetAttribute(int* value, int key, Device device) {
  const int capability = capabilities[device];
  REQUIRE(key == capability_major || key == capability_minor || key == is_integrated);
  *value = key == is_integrated ? int{capability == 87} : key == capability_major ? capability / 10 : capability % 10;
  return success;
}

Result cuDeviceTotalMem_v2(size_t* bytes, Device /*device*/) {
  *bytes = device_bytes;
  return success;
}

Result cuDevicePrimaryCtxRetain(Context* context, Device device) {
  ENTER_OR_FAIL();
  *context = &driver().contexts[device];
  ++(*context)->references;
  return success;
}

Result cuDevicePrimaryCtxRelease_v2(Device device) {
  ENTER();
  OpaqueContext& context = driver().contexts[device];
  --context.references;
  REQUIRE(context.references > 0 || (context.references == 0 && context.objects == 0));
  if (context.references == 0) context.has_faulted = false;
  return success;
}

Result cuCtxPushCurrent_v2(Context context) {
  context_stack().push_back(context);
  return success;
}

Result cuCtxPopCurrent_v2(Context* popped) {
  ENTER();
  *popped = current();
  context_stack().pop_back();
  return success;
}

Result cuModuleLoadData(Module* module, const void* image) {
  ENTER_OR_FAIL();
  const std::string_view text = static_cast<const char*>(image);
  if (text.starts_with("\177ELF")) {
    REQUIRE(reinterpret_cast<uintptr_t>(image) % 8 == 0);
    return no_binary_for_gpu;
  }
  try {
    const auto code = std::make_shared<ptx::Module>(text);
    if (code->architecture() > capabilities[current() - driver().contexts]) throw ptx::Fault("the target is too new");
    ++driver().counts[std::string(text.substr(0, text.find('\n')))];
    return make(module, {code});
  } catch (const ptx::Fault& fault) {
    return report(fault, invalid_ptx);
  }
}

Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  ENTER_OR_FAIL();
  if (!module->code->has_kernel(name)) return not_found;
  try {
    const int64_t room = default_shared_bytes - module->code->signature(name).static_shared_bytes;
    *function = &module->functions.try_emplace(name, OpaqueFunction{name, current(), module->code, room}).first->second;
    return success;
  } catch (const ptx::Fault& fault) {
    return report(fault, invalid_ptx);
  }
}

Result cuModuleUnload(Module module) {
  ENTER();
  return unmake(module);
}

Result cuFuncSetAttribute(Function function, int key, int value) {
  ENTER_OR_FAIL();
  REQUIRE(function->owner == current() && key == most_dynamic_shared_bytes);
  const std::shared_ptr<ptx::Module> code = function->code.lock();
  // Code for sm_80 also runs on sm_86, which has the least.
  const int64_t limit = (code->architecture() == 90 ? 227 : code->architecture() >= 80 ? 99 : 64) << 10;
  if (value + code->signature(function->name).static_shared_bytes > limit) return invalid_value;
  function->most_dynamic_shared_bytes = value;
  return success;
}

Result cuMemAlloc_v2(char** address, size_t bytes) {
  ENTER_OR_FAIL();
  return allocate(address, bytes, device_bit);
}

Result cuMemFree_v2(char* address) {
  ENTER();
  return release(address, device_memory);
}

Result cuMemAllocHost_v2(char** pinned, size_t bytes) {
  ENTER_OR_FAIL();
  return allocate(pinned, bytes, 0);
}

Result cuMemFreeHost(char* pinned) {
  ENTER();
  return release(pinned, host_memory);
}

Result cuPointerGetAttribute(void* value, int key, const char* address) {
  ENTER_OR_FAIL();
  REQUIRE(key == pointer_device);
  const Allocation* allocation = allocation_of(address, 1);
  if (allocation == nullptr) return invalid_value;
  *static_cast<int*>(value) = static_cast<int>(allocation->owner - driver().contexts);
  return success;
}

Result cuStreamCreate(Stream* stream, uint32_t /*flags*/) {
  ENTER_OR_FAIL();
  return make(stream, {current()});
}

Result cuStreamGetCtx(Stream stream, Context* context) {
  ENTER_OR_FAIL();
  *context = stream->owner;
  return success;
}

Result cuStreamSynchronize(Stream stream) {
  ENTER();
  REQUIRE(stream->owner == current());
  try {
    for (const auto& step : std::exchange(stream->pending, {})) {
      if (!current()->has_faulted) step();
    }
  } catch (const ptx::Fault& fault) {
    current()->has_faulted = true;
    report(fault, launch_failed);
  }
  if (current()->has_faulted) return launch_failed;
  return --driver().calls_to_failure == 0 ? unknown_error : success;
}

Result cuStreamDestroy_v2(Stream stream) {
  ENTER();
  REQUIRE(stream->pending.empty());
  return unmake(stream);
}

Result cuLaunchKernel(Function function, uint32_t x, uint32_t y, uint32_t z, uint32_t threads_x, uint32_t threads_y,
                      uint32_t threads_z, uint32_t shared_bytes, Stream stream, void** arguments, void** extra) {
  ENTER_OR_FAIL();
  REQUIRE(extra == nullptr);
  return enqueue(stream,
                 kernel_step({function, {x, y, z}, {threads_x, threads_y, threads_z}, shared_bytes, arguments}));
}

Result cuMemcpyHtoDAsync_v2(char* target, const char* source, size_t bytes, Stream stream) {
  ENTER_OR_FAIL();
  return enqueue(stream, copy_step(target, device_memory, source, host_memory, bytes));
}

Result cuMemcpyDtoHAsync_v2(char* target, const char* source, size_t bytes, Stream stream) {
  ENTER_OR_FAIL();
  return enqueue(stream, copy_step(target, host_memory, source, device_memory, bytes));
}

Result cuMemcpyDtoDAsync_v2(char* target, const char* source, size_t bytes, Stream stream) {
  ENTER_OR_FAIL();
  return enqueue(stream, copy_step(target, device_memory, source, device_memory, bytes));
}

Result cuMemsetD8Async(char* target, unsigned char value, size_t bytes, Stream stream) {
  ENTER_OR_FAIL();
  return enqueue(stream, fill_step(target, value, bytes));
}

Result cuGraphCreate(Graph* graph, uint32_t /*flags*/) {
  ENTER_OR_FAIL();
  return make(graph, {});
}

Result cuGraphAddKernelNode_v2(Node* node, Graph graph, const Node* after, size_t count, const KernelNode* kernel) {
  ENTER_OR_FAIL();
  return add_node(node, graph, after, count, kernel_step(*kernel));
}

Result cuGraphAddMemcpyNode(Node* node, Graph graph, const Node* after, size_t count, const CopyNode* copy,
                            Context context) {
  ENTER_OR_FAIL();
  const auto address = [](const CopyNode::Side& side) { return side.memory == host_memory ? side.host : side.device; };
  const auto& [source, target, bytes, height, depth] = *copy;
  REQUIRE(context == current() && height == 1 && depth == 1);
  REQUIRE(allocation_of(address(source), bytes) && allocation_of(address(target), bytes));
  return add_node(node, graph, after, count,
                  copy_step(address(target), target.memory, address(source), source.memory, bytes));
}

Result cuGraphAddMemsetNode(Node* node, Graph graph, const Node* after, size_t count, const FillNode* fill,
                            Context context) {
  ENTER_OR_FAIL();
  REQUIRE(context == current() && fill->element_bytes == 1 && fill->height == 1);
  return add_node(node, graph, after, count, fill_step(fill->target, fill->value, fill->elements));
}

Result cuGraphInstantiateWithFlags(Executable* executable, Graph graph, uint64_t /*flags*/) {
  ENTER_OR_FAIL();
  return make(executable, {graph->steps});
}

Result cuGraphDestroy(Graph graph) {
  ENTER();
  return unmake(graph);
}

Result cuGraphLaunch(Executable executable, Stream stream) {
  ENTER_OR_FAIL();
  for (const auto& step : executable->steps) enqueue(stream, step);
  return success;
}

Result cuGraphExecDestroy(Executable executable) {
  ENTER();
  return unmake(executable);
}

}  // extern "C"

}  // namespace onnxc::runtime::cuda
