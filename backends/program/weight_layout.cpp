#include "backends/program/weight_layout.h"

#include <algorithm>
#include <mutex>

#include "backends/program/weight_pieces.h"
#include "compiler/interpreter/evaluate_weights.h"
#include "compiler/ir/operands.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

/// Each thread holds a few pieces of a weight at a time. A piece spans several huge pages.
constexpr int64_t piece_bytes = 8 << 20;

/// Writes so that the first write to each huge page covers all of it. Linux then caches the file in huge pages, and the
/// artifact is as fast straight after compiling as when it has been read from disk.
class PageWriter {
 public:
  PageWriter(Output& file, int64_t start, int64_t bytes)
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
  Output& file_;
  int64_t start_;
  std::vector<std::once_flag> begun_;
  std::vector<std::byte> zeros_;
};

}  // namespace

WeightLayout::WeightLayout(std::span<const ir::Module* const> modules) {
  merged_.entry = merged_.initializer = &merged_.add_function("weights");
  ir::Values weights;
  ir::ValueMap<int64_t> offsets;
  for (const ir::Module* module : modules) {
    if (module->initializer == nullptr) continue;
    // A function never holds two equal nodes.
    for (ir::Value weight : ir::inline_body(*merged_.initializer, *module->initializer, {})) {
      weight = without_reshapes(weight);
      const auto [entry, is_new] = offsets.try_emplace(weight);
      if (is_new) {
        int64_t offset = entry->second = reserve(weight.type().bytes().value());
        for (const ir::Value piece : pieces_of(weight, piece_bytes)) {
          weights.push_back(piece);
          merged_offsets_.push_back(std::exchange(offset, offset + piece.type().bytes().value()));
        }
      }
      offsets_[module].push_back(entry->second);
    }
  }
  merged_.initializer->set_results(std::move(weights));
  merged_.initializer->sweep();
}

int64_t WeightLayout::add_constant(const Tensor& tensor) {
  if (tensor.type() == ElementType::string) fail("string tensors are not supported at run time");
  const auto [entry, is_new] = constants_.try_emplace(tensor.reshaped({tensor.size()}));
  if (is_new) entry->second = reserve(std::ssize(tensor.bytes()));
  return entry->second;
}

int64_t WeightLayout::reserve(int64_t bytes) {
  // A quarter of the address space of a process.
  constexpr int64_t most_bytes = int64_t{1} << 45;
  if (bytes > most_bytes - bytes_) fail("the model is too large: its weights do not fit in the address space");
  const int64_t offset = bytes_;
  bytes_ += (bytes + cache_line - 1) / cache_line * cache_line;
  return offset;
}

WeightLayout::Written WeightLayout::write(Output& file, int64_t start, int jobs, bool with_digest) const {
  // Thousands of tiny weights would each cost a system call, so a small model is put together in memory.
  constexpr int64_t most_gathered_bytes = 16 << 20;
  std::vector<std::byte> gathered(bytes_ <= most_gathered_bytes ? bytes_ : 0);
  PageWriter writer(file, start, gathered.empty() ? bytes_ : 0);
  Written written;
  std::mutex digest_mutex;
  const auto place = [&](int64_t offset, const Tensor& tensor) {
    if (with_digest) {
      // A sum does not depend on the order in which the threads finish.
      const Digest part = digest_of(tensor.bytes(), offset);
      const std::scoped_lock lock(digest_mutex);
      written.digest = {written.digest[0] + part[0], written.digest[1] + part[1]};
    }
    if (gathered.empty()) return writer.write(offset, tensor.bytes());
    std::ranges::copy(tensor.bytes(), gathered.begin() + offset);
  };
  for (const auto& [tensor, offset] : constants_) place(offset, tensor);
  written.warnings = interpreter::evaluate_weights(
      merged_, jobs, [&](int64_t position, const Tensor& weight) { place(merged_offsets_[position], weight); });
  file.write_at(start, gathered);
  return written;
}

}  // namespace onnxc::backends
