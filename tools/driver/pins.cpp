#include "tools/driver/pins.h"

#include <charconv>
#include <optional>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

/// Separators within a leading pair of single quotes do not count.
std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (true) {
    const size_t end = text.find(separator, text.starts_with('\'') ? text.find('\'', 1) : 0);
    pieces.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

std::optional<int64_t> parse_size(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (error != std::errc() || end != text.end() || size < 0) return std::nullopt;
  return size;
}

std::optional<std::vector<int64_t>> parse_shape(std::string_view text) {
  std::vector<int64_t> shape;
  if (text == "scalar") return shape;
  for (const std::string_view piece : split(text, 'x')) {
    const std::optional<int64_t> size = parse_size(piece);
    if (!size) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

struct Syntax {
  std::string_view option;
  char separator;
  std::string_view example;
};

template <class Value>
std::map<std::string, Value> parse_lists(const std::vector<std::string>& lists, const Syntax& syntax,
                                         std::optional<Value> (*parse_value)(std::string_view)) {
  std::map<std::string, Value> pins;
  for (const std::string& list : lists) {
    for (const std::string_view item : split(list, ',')) {
      const size_t at = item.rfind(syntax.separator);
      const auto value = at == 0 || at == std::string_view::npos ? std::nullopt : parse_value(item.substr(at + 1));
      if (!value) {
        throw UsageError(fmt::format("{}: cannot read {}", syntax.option, quote(item)),
                         fmt::format("write it like {} {}", syntax.option, syntax.example));
      }
      std::string_view name = item.substr(0, at);
      if (name.size() > 2 && name.starts_with('\'') && name.ends_with('\'')) name = name.substr(1, name.size() - 2);
      if (pins.emplace(name, *value).first->second != *value) {
        throw UsageError(fmt::format("{}: {} is given two different values", syntax.option, quote(name)));
      }
    }
  }
  return pins;
}

}  // namespace

Pins parse_pins(const std::vector<std::string>& shapes, const std::vector<std::string>& dims,
                const std::vector<std::string>& typical_dims) {
  return {.shapes = parse_lists(shapes, {"--shapes", ':', "image:1x3x224x224,mask:1x128"}, parse_shape),
          .dims = parse_lists(dims, {"--dim", '=', "batch=1"}, parse_size),
          .typical_dims = parse_lists(typical_dims, {"--typical-dim", '=', "sequence=512"}, parse_size)};
}

}  // namespace onnxc::driver
