#include "backends/artifact/weight_layout.h"

#include "compiler/interpreter/evaluate_weights.h"
#include "compiler/support/error.h"

namespace onnxc::backends {

WeightLayout::WeightLayout(const ir::Module& module) : module_(module) {
  if (module.initializer == nullptr) return;
  ir::ValueMap<int64_t> offsets;
  for (ir::Value weight : module.initializer->results()) {
    while (weight.as<ir::Reshape>() != nullptr) weight = weight.operand(0);
    const auto [entry, is_new] = offsets.try_emplace(weight);
    if (is_new) entry->second = reserve(weight.type().bytes().value());
    results_.push_back({entry->second, is_new});
  }
}

int64_t WeightLayout::add_constant(const Tensor& tensor) {
  if (tensor.type() == ElementType::string) fail("string tensors are not supported at run time");
  const auto [entry, is_new] = constants_.try_emplace(tensor.reshaped({tensor.size()}));
  if (is_new) entry->second = reserve(std::ssize(tensor.bytes()));
  return entry->second;
}

int64_t WeightLayout::reserve(int64_t bytes) {
  constexpr int64_t cache_line = 64;
  // A quarter of the address space of a process.
  constexpr int64_t most_bytes = int64_t{1} << 45;
  if (bytes > most_bytes - bytes_) fail("the model is too large: its weights do not fit in the address space");
  const int64_t offset = bytes_;
  bytes_ += (bytes + cache_line - 1) / cache_line * cache_line;
  return offset;
}

void WeightLayout::write(const OutputFile& file, int64_t start, int jobs) const {
  for (const auto& [tensor, offset] : constants_) file.write_at(start + offset, tensor.bytes());
  if (results_.empty()) return;
  interpreter::evaluate_weights(module_, jobs, [&](int64_t position, const Tensor& weight) {
    if (weight.type() == ElementType::string) fail("string tensors are not supported at run time");
    if (results_[position].is_first_use) file.write_at(start + results_[position].offset, weight.bytes());
  });
}

}  // namespace onnxc::backends
