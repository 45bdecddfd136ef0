#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace onnxc::driver {

/// A value from a JSON or YAML file or from the command line, which knows where it was written. Scalars stay text, so
/// 128 and "128" are the same. Every accessor refuses what it cannot read.
struct Document {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;
  /// Of a list or a map, in the order written.
  std::vector<Document> items;
  /// What the map that holds it calls it. The items of a list have the list's key.
  std::string key;
  /// Empty for the command line.
  std::string file;
  int64_t line = 0;

  /// Throws UserError that names the file and the line, or UsageError for the command line.
  [[noreturn]] void refuse(std::string_view cause, std::string hint = {}) const;
  /// Refuses it for not being `wanted`, such as "a number".
  [[noreturn]] void expect(std::string_view wanted) const;

  /// The member of a map, or null. Keys match as same_key() says.
  [[nodiscard]] const Document* find(std::string_view name) const;
  [[nodiscard]] const Document& at(std::string_view name) const;
  void allow_only(std::initializer_list<std::string_view> names) const;

  [[nodiscard]] const std::string& as_text() const;
  /// Relative to the folder of its file.
  [[nodiscard]] std::string as_path() const;
  [[nodiscard]] int64_t as_integer(int64_t least) const;
  /// "500MB", "1.5GiB", "4096".
  [[nodiscard]] int64_t as_bytes() const;
  [[nodiscard]] bool as_bool() const;
  /// Anything but a list counts as a list of one, and null as an empty list.
  [[nodiscard]] std::vector<Document> as_list() const;
  [[nodiscard]] const std::vector<Document>& as_map() const;
};

/// Case does not matter, and "-" is "_".
bool same_key(std::string_view left, std::string_view right);

/// Whether a member's key starts with "_", "$" or "x-", as those of notes, of "$schema" and of YAML's anchors do.
bool is_comment(const Document& member);

/// The value of the flag `--key`.
Document argument(std::string_view key, std::string text);

/// Reads JSON, which may have comments, or YAML. The extension tells which, or else the first character.
Document read_document(const std::string& path);

}  // namespace onnxc::driver
