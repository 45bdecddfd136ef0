#include <iconv.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <system_error>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/driver/options/document.h"

namespace onnxc::driver {
namespace {

using Kind = Document::Kind;

/// Far more than any real file has. YAML's aliases can make a small file endless.
constexpr size_t most_bytes = 64 << 20;
constexpr size_t most_levels = 32;
constexpr int64_t most_values = 2'000'000;

std::string read_bytes(const std::string& path) {
  // Not mapped, because it may be a pipe.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string bytes;
  std::array<char, 1 << 14> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (bytes.size() > most_bytes) fail("{}: it is too large to be a file of options", path);
  }
  if (!file || std::ferror(file.get()) != 0) {
    fail("{}: cannot read the file: {}", path, std::generic_category().message(errno));
  }
  return bytes;
}

/// As UTF-8 with "\n" for line ends. Windows PowerShell writes UTF-16.
std::string decoded(std::string bytes, const std::string& path) {
  const bool wide = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  const std::unique_ptr<void, int (*)(iconv_t)> converter(::iconv_open("UTF-8", wide ? "UTF-16" : "UTF-8"),
                                                          ::iconv_close);
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  ::iconv(converter.get(), &from, &unread, &to, &room);
  text.resize(std::min(text.size() - room, text.find('\0')));
  if (unread > 0 || text.data() + text.size() != to) {
    Document{.file = path, .line = 1 + std::ranges::count(text, '\n')}.refuse("this is not UTF-8 text",
                                                                              "save the file as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') != std::string::npos) std::erase(text, '\r');
  std::ranges::replace(text, '\r', '\n');
  return text;
}

void refuse_repeated_keys(const Document& map) {
  std::set<std::string_view> keys;
  for (const Document& item : map.items) {
    if (!keys.insert(item.key).second) item.refuse(fmt::format("the key {} is given twice", quote(item.key)));
  }
}

/// The library's own tree has no line numbers, so this builds a Document from its events.
class JsonReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  JsonReader(const std::string& text, const std::string& path) : text_(text), stream_(text), path_(path) {}

  Document read() && {
    open_.push_back({.kind = Kind::list});
    nlohmann::json::sax_parse(stream_, this, nlohmann::json::input_format_t::json, true, /*ignore_comments=*/true);
    return std::move(open_.front().items.front());
  }

  bool null() override { return add(Kind::null); }
  bool boolean(bool value) override { return add(Kind::scalar, value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return add(Kind::scalar, std::to_string(value)); }
  bool number_unsigned(uint64_t value) override { return add(Kind::scalar, std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) override { return add(Kind::scalar, text); }
  bool string(std::string& text) override { return add(Kind::scalar, text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Kind::map); }
  bool start_array(size_t /*size*/) override { return open(Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    // The library's message starts with its own codes and position, and may end with raw bytes.
    std::string_view cause = error.what();
    const size_t start = cause.find(" - ");
    cause.remove_prefix(start == std::string_view::npos ? cause.find("] ") + 2 : start + 3);
    const bool after_comma = cause.starts_with("unexpected ']'") || cause.starts_with("unexpected '}'");
    Document{.file = path_, .line = line_at(position)}.refuse(
        fmt::format("this is not valid JSON: {}", cause.substr(0, cause.find("; last read"))),
        after_comma ? "JSON allows no comma after the last item"
                    : "JSON's texts and keys go in straight double quotes");
  }

 private:
  /// Of the last character that was read. The end of a number is only known from the character after it.
  int64_t line_at(size_t position) {
    for (; counted_ + 1 < std::min(position, text_.size()); ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  Document start(Kind kind, std::string text = {}) {
    const int64_t line = line_at(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    return {kind, std::move(text), {}, open_.back().kind == Kind::map ? key_ : open_.back().key, path_, line};
  }

  bool add(Kind kind, std::string text = {}) {
    open_.back().items.push_back(start(kind, std::move(text)));
    return true;
  }

  bool open(Kind kind) {
    open_.push_back(start(kind));
    if (open_.size() > most_levels) open_.back().refuse("this is nested too deeply");
    return true;
  }

  bool close() {
    Document done = std::move(open_.back());
    open_.pop_back();
    if (done.kind == Kind::map) refuse_repeated_keys(done);
    open_.back().items.push_back(std::move(done));
    return true;
  }

  const std::string& text_;
  std::istringstream stream_;
  const std::string& path_;
  std::vector<Document> open_;
  std::string key_;
  size_t counted_ = 0;
  int64_t line_ = 1;
};

class YamlReader {
 public:
  explicit YamlReader(const std::string& path) : path_(path) {}

  Document read(const std::string& text) {
    try {
      std::vector<YAML::Node> documents;
      for (const YAML::Node& node : YAML::LoadAll(text)) {
        if (!node.IsNull()) documents.push_back(node);
      }
      if (documents.empty()) at({}).refuse("the file is empty");
      if (documents.size() > 1) at(documents[1].Mark()).refuse("a second YAML document starts here; one is expected");
      return convert(documents.front(), "", documents.front().Mark(), 0);
    } catch (const YAML::Exception& error) {
      const bool odd_spaces = text.find('\t') != std::string::npos || text.find("\u00A0") != std::string::npos;
      at(error.mark)
          .refuse("this is not valid YAML: " + error.msg,
                  odd_spaces ? "YAML needs plain spaces, and the file has tabs or no-break spaces" : "");
    }
  }

 private:
  [[nodiscard]] Document at(const YAML::Mark& mark) const {
    return {.file = path_, .line = std::max(mark.line, 0) + 1};
  }

  Document convert(const YAML::Node& node, const std::string& key, const YAML::Mark& mark, size_t level) {
    Document value = at(mark);
    value.key = key;
    if (level > most_levels || ++values_ > most_values) value.refuse("this is nested too deeply");
    if (node.IsScalar()) {
      value.kind = Kind::scalar;
      value.text = node.Scalar();
    } else if (node.IsSequence()) {
      value.kind = Kind::list;
      for (const YAML::Node& item : node) value.items.push_back(convert(item, key, item.Mark(), level + 1));
    } else if (node.IsMap()) {
      value.kind = Kind::map;
      for (const auto& member : node) {
        if (!member.first.IsScalar()) at(member.first.Mark()).refuse("a key must be a text");
        value.items.push_back(convert(member.second, member.first.Scalar(), member.first.Mark(), level + 1));
      }
      refuse_repeated_keys(value);
      expand_merge_key(value);
    }
    return value;
  }

  /// `<<: *defaults` adds the members that the map lacks.
  static void expand_merge_key(Document& map) {
    const auto merge = std::ranges::find(map.items, "<<", &Document::key);
    if (merge == map.items.end()) return;
    const std::vector<Document> sources = merge->as_list();
    map.items.erase(merge);
    for (const Document& source : sources) {
      for (const Document& member : source.as_map()) {
        if (std::ranges::count(map.items, member.key, &Document::key) == 0) map.items.push_back(member);
      }
    }
  }

  const std::string& path_;
  int64_t values_ = 0;
};

}  // namespace

Document read_document(const std::string& path) {
  const std::string text = decoded(read_bytes(path), path);
  const size_t first = text.find_first_not_of(" \t\n");
  const std::string extension = path.substr(path.rfind('.') + 1);
  const bool yaml = first == std::string::npos || same_key(extension, "yaml") || same_key(extension, "yml") ||
                    (!same_key(extension, "json") && std::string_view("{[/").find(text[first]) == std::string::npos);
  return yaml ? YamlReader(path).read(text) : JsonReader(text, path).read();
}

}  // namespace onnxc::driver
