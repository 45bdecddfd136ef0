#include "tools/driver/options/document.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string describe(const Document& value) {
  if (value.kind == Document::Kind::scalar) return quote(value.text);
  if (value.kind == Document::Kind::null) return "nothing";
  return value.kind == Document::Kind::list ? "a list" : "keys and values";
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return same_key(text, word); });
}

}  // namespace

void Document::refuse(std::string_view cause, std::string hint) const {
  if (file.empty()) throw UsageError(fmt::format("--{}: {}", key, cause), std::move(hint));
  throw UserError(fmt::format("{}: line {}: {}", file, line, cause), std::move(hint));
}

void Document::expect(std::string_view wanted) const {
  if (file.empty()) refuse(fmt::format("{} is not {}", describe(*this), wanted));
  refuse(fmt::format("expected {}{}, but found {}", wanted, key.empty() ? "" : " for " + quote(key), describe(*this)));
}

const Document* Document::find(std::string_view name) const {
  const auto found = std::ranges::find_if(as_map(), [&](const Document& item) { return same_key(item.key, name); });
  return found == items.end() ? nullptr : &*found;
}

const Document& Document::at(std::string_view name) const {
  if (const Document* found = find(name)) return *found;
  const std::string present = join(items, ", ", [](const Document& item) { return quote(item.key); });
  refuse(fmt::format("the key {} is missing{}", quote(name), items.empty() ? "" : "; there is only " + present));
}

void Document::allow_only(std::initializer_list<std::string_view> names) const {
  for (const Document& item : as_map()) {
    if (!is_one_of(item.key, names)) {
      item.refuse("there is no key " + quote(item.key), "the keys are " + join(names, ", ", std::identity()));
    }
    if (find(item.key) != &item) item.refuse(fmt::format("the key {} is given twice", quote(item.key)));
  }
}

const std::string& Document::as_text() const {
  if (kind != Kind::scalar || text.empty() || text.find('\0') != std::string::npos) expect("a text");
  return text;
}

std::string Document::as_path() const {
  std::string path = as_text();
  if (file.empty() || path == "-") return path;
  // The file may have been written on Windows.
  std::ranges::replace(path, '\\', '/');
  // A pipe has no folder of its own.
  const bool piped = file.starts_with("/dev/fd/") || file == "/dev/stdin";
  return piped || path.starts_with('/') ? path : file.substr(0, file.rfind('/') + 1) + path;
}

int64_t Document::as_integer(int64_t least) const {
  // Python writes a whole number as 128.0 once it has been a float.
  const std::string_view digits = trimmed(text);
  constexpr double largest_exact = 0x1p53;
  double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  const bool parsed = kind == Kind::scalar && error == std::errc() && end == digits.end();
  if (!parsed || number != std::floor(number) || number < static_cast<double>(least) || number >= largest_exact) {
    expect(fmt::format("a whole number of at least {}", least));
  }
  return static_cast<int64_t>(number);
}

int64_t Document::as_bytes() const {
  const std::string_view size = trimmed(text);
  double amount = 0;
  std::string unit(trimmed({std::from_chars(size.begin(), size.end(), amount).ptr, size.end()}));
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::tolower(c); });
  if (unit.ends_with('b')) unit.pop_back();
  const size_t power = unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit.front());
  if (power != std::string::npos) {
    const bool binary = unit.substr(1) == "i";
    for (size_t i = 0; i <= power; ++i) amount *= binary ? 1024 : 1000;
    unit.erase(0, binary ? 2 : 1);
  }
  if (!unit.empty() || !(amount >= 1 && amount < 1e18)) expect("a size such as 500MB or 2GiB");
  return static_cast<int64_t>(amount);
}

bool Document::as_bool() const {
  if (is_one_of(text, {"true", "yes", "on", "1"})) return true;
  if (is_one_of(text, {"false", "no", "off", "0"})) return false;
  expect("true or false");
}

std::vector<Document> Document::as_list() const {
  return kind == Kind::list || kind == Kind::null ? items : std::vector{*this};
}

const std::vector<Document>& Document::as_map() const {
  if (kind != Kind::map) expect("keys and values");
  return items;
}

bool same_key(std::string_view left, std::string_view right) {
  const auto plain = [](unsigned char c) { return c == '-' ? '_' : std::tolower(c); };
  return std::ranges::equal(trimmed(left), trimmed(right), {}, plain, plain);
}

bool is_comment(const Document& member) {
  return member.key.starts_with('_') || member.key.starts_with('$') || member.key.starts_with("x-");
}

Document argument(std::string_view key, std::string text) {
  return {.kind = Document::Kind::scalar, .text = std::move(text), .key = std::string(key)};
}

}  // namespace onnxc::driver
