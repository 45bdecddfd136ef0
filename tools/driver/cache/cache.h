#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "backends/package/code_store.h"

namespace onnxc::driver {

struct CacheStatistics {
  int64_t code_entries = 0;
  int64_t output_entries = 0;
  int64_t bytes = 0;
  int64_t most_bytes = 0;
  /// The compiled models that sessions have left in the folder `libraries`. `bytes` does not count them.
  int64_t libraries = 0;
  int64_t library_bytes = 0;
};

std::string to_json(const CacheStatistics& statistics);

/// The user's own, for sessions that were given none: onnx-compile in $XDG_CACHE_HOME or in ~/.cache.
std::string default_cache_folder();

/// A folder of entries that any number of processes may share. It needs no lock: an entry appears in one step, and is
/// checked when read. One that cannot be written costs only time, so that is no error.
class Cache final : public backends::CodeStore {
 public:
  /// Machine code, or the record of a compile's outputs.
  enum class Kind : uint8_t { code, outputs };
  static constexpr int64_t default_bytes = 1'000'000'000;
  /// Room for a few language models, as in the Python package.
  static constexpr int64_t default_library_bytes = 10'000'000'000;

  /// `most_bytes` is 0 for the default.
  explicit Cache(const std::string& folder, int64_t most_bytes = 0);

  std::optional<std::string> find(const std::string& key) override;
  void keep(const std::string& key, const std::string& bytes) override;

  /// The compiler's own hash is added to every key.
  [[nodiscard]] std::optional<std::string> read(Kind kind, std::string_view key) const;
  void write(Kind kind, std::string_view key, std::string_view bytes);

  /// Removes the entries that were used longest ago, until the rest fit.
  void trim() const;
  /// The same for the libraries of sessions, except those that a process has locked.
  void trim_libraries() const;
  /// Removes all entries, and the libraries that no process has locked, and nothing else. Throws UserError.
  void clear() const;
  [[nodiscard]] CacheStatistics statistics() const;

  /// Whether code was asked for, and all of it was there.
  [[nodiscard]] bool had_all_code() const { return hits_ > 0 && misses_ == 0; }
  /// Why an entry could not be written; empty if all were.
  [[nodiscard]] std::string trouble() const;

 private:
  std::string folder_;
  int64_t most_bytes_;
  int64_t most_library_bytes_;
  std::atomic<int64_t> hits_ = 0;
  std::atomic<int64_t> misses_ = 0;
  mutable std::mutex mutex_;
  std::string trouble_;
};

}  // namespace onnxc::driver
