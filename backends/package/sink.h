#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "backends/program/output.h"

namespace onnxc::backends {

/// Where a compile puts what it makes: a library, its header and any file of weights, or text.
class Sink {
 public:
  virtual ~Sink() = default;

  [[nodiscard]] virtual std::unique_ptr<Output> open(const std::string& path, bool executable) = 0;
  /// Whether paths name files. If not, they only tell the outputs apart.
  [[nodiscard]] virtual bool writes_files() const { return false; }

  void write(const std::string& path, std::string_view contents);
};

/// Each file appears whole or not at all. Failures are UserErrors that name the path.
class FileSink final : public Sink {
 public:
  [[nodiscard]] std::unique_ptr<Output> open(const std::string& path, bool executable) override;
  [[nodiscard]] bool writes_files() const override { return true; }
};

/// For one compile at a time.
class MemorySink final : public Sink {
 public:
  [[nodiscard]] std::unique_ptr<Output> open(const std::string& path, bool executable) override;
  /// Hands over the bytes that were committed under `path`; empty if none were.
  std::string take(const std::string& path) { return std::move(committed_[path]); }

 private:
  std::map<std::string, std::string> committed_;
};

}  // namespace onnxc::backends
