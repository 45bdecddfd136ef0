#include "backends/artifact/weight_layout.h"

#include <algorithm>
#include <mutex>

#include "backends/artifact/shared_library.h"
#include "compiler/interpreter/evaluate_weights.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

/// Writes so that the first write to each huge page covers all of it. Linux then caches the file in huge pages, and the
/// artifact is as fast straight after compiling as when it has been read from disk.
class PageWriter {
 public:
  PageWriter(const OutputFile& file, int64_t start, int64_t bytes)
      : file_(file), start_(start), begun_(start % huge_page == 0 ? bytes / huge_page : 0) {
    if (!begun_.empty()) zeros_.resize(huge_page);
  }

  void write(int64_t offset, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const int64_t page = offset / huge_page;
      const int64_t count = std::min(std::ssize(bytes), (page + 1) * huge_page - offset);
      if (count < huge_page && page < std::ssize(begun_)) {
        std::call_once(begun_[page], [&] { file_.write_at(start_ + page * huge_page, zeros_); });
      }
      file_.write_at(start_ + offset, bytes.first(count));
      bytes = bytes.subspan(count);
      offset += count;
    }
  }

 private:
  const OutputFile& file_;
  int64_t start_;
  std::vector<std::once_flag> begun_;
  std::vector<std::byte> zeros_;
};

}  // namespace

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
  // Thousands of tiny weights would each cost a system call, so a small model is put together in memory.
  constexpr int64_t most_gathered_bytes = 16 << 20;
  std::vector<std::byte> gathered(bytes_ <= most_gathered_bytes ? bytes_ : 0);
  PageWriter writer(file, start, gathered.empty() ? bytes_ : 0);
  const auto place = [&](int64_t offset, const Tensor& tensor) {
    if (gathered.empty()) return writer.write(offset, tensor.bytes());
    std::ranges::copy(tensor.bytes(), gathered.begin() + offset);
  };
  for (const auto& [tensor, offset] : constants_) place(offset, tensor);
  interpreter::evaluate_weights(module_, jobs, [&](int64_t position, const Tensor& weight) {
    if (results_[position].is_first_use) place(results_[position].offset, weight);
  });
  file.write_at(start, gathered);
}

}  // namespace onnxc::backends
