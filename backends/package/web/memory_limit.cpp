#include "backends/package/web/memory_limit.h"

#include <algorithm>

#include "backends/program/ports.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

/// A state with a buffer takes its whole capacity in the first run, with a batch of one at least.
Ports inputs_with_room(const Variant& variant) {
  Ports ports = program_inputs(variant);
  auto port = ports.end() - std::ssize(variant.states);
  for (const passes::RetainedTensor& state : variant.states) {
    Shape& shape = (port++)->type.shape;
    if (!state.has_buffer || state.axis < 0) continue;
    for (Dim& size : shape) size = std::max<int64_t>(size.range().min, 1);
    shape[state.axis] = state.capacity;
  }
  return ports;
}

}  // namespace

void require_fit_in_wasm32(const Schedule& general) {
  // For the code, the tables, the stacks and scratch memory.
  constexpr int64_t reserve = 32 << 20;
  // The allocator's limit, since it takes sizes for signed numbers.
  constexpr int64_t largest_block = wasm32_memory_bytes / 2 - reserve;
  // Far beyond the limit, and safe to add up.
  constexpr int64_t huge = int64_t{1} << 48;
  int64_t largest = std::min(general.slots.constant_value(general.entry().arena_bytes).value_or(0), huge);
  int64_t tensors = largest;
  for (const Ports& ports : {inputs_with_room(general.variant), given_parts(general.variant)}) {
    for (const NamedPort& port : ports) {
      const int64_t bytes = std::clamp<int64_t>(port.type.bytes().range().min, 0, huge);
      largest = std::max(largest, bytes);
      tensors = std::min(tensors + bytes, huge);
    }
  }
  const int64_t weights = general.weights.bytes();
  const char* hint = weights > tensors ? "store the weights in fewer bits, with --quantize-weights int8 or int4"
                                       : "use smaller sizes, or a smaller --state-capacity";
  if (weights + tensors > wasm32_memory_bytes - reserve) {
    throw UserError(
        fmt::format("the model does not fit the 4 GB of memory that wasm32 has: it needs {} for weights and {} for "
                    "other tensors",
                    human_bytes(weights), human_bytes(tensors)),
        hint);
  }
  if (largest > largest_block) {
    throw UserError(
        fmt::format("the model does not fit the 4 GB of memory that wasm32 has: it needs {} in one block, which can "
                    "take at most half",
                    human_bytes(largest)),
        hint);
  }
}

}  // namespace onnxc::backends
