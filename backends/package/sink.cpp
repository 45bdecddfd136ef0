#include "backends/package/sink.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "compiler/support/output_file.h"

namespace onnxc::backends {
namespace {

class FileOutput final : public Output {
 public:
  FileOutput(const std::string& path, bool executable) : file_(path, executable) {}

  void write_at(int64_t offset, std::span<const std::byte> bytes) override { file_.write_at(offset, bytes); }
  void commit() override { file_.commit(); }

 private:
  OutputFile file_;
};

class MemoryOutput final : public Output {
 public:
  explicit MemoryOutput(std::string& destination) : destination_(destination) {}

  void reserve(int64_t bytes) override { bytes_.reserve(bytes); }

  void write_at(int64_t offset, std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    const std::lock_guard lock(mutex_);
    bytes_.resize(std::max(bytes_.size(), offset + bytes.size()));
    std::memcpy(&bytes_[offset], bytes.data(), bytes.size());
  }

  void commit() override { destination_ = std::move(bytes_); }

 private:
  std::string& destination_;
  std::mutex mutex_;
  std::string bytes_;
};

}  // namespace

void Sink::write(const std::string& path, std::string_view contents) {
  const std::unique_ptr<Output> output = open(path, /*executable=*/false);
  output->write_at(0, std::as_bytes(std::span(contents)));
  output->commit();
}

std::unique_ptr<Output> FileSink::open(const std::string& path, bool executable) {
  return std::make_unique<FileOutput>(path, executable);
}

std::unique_ptr<Output> MemorySink::open(const std::string& path, bool /*executable*/) {
  return std::make_unique<MemoryOutput>(committed_[path]);
}

}  // namespace onnxc::backends
