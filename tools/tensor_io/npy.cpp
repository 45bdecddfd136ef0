#include "tools/tensor_io/npy.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t header_alignment = 64;

struct TypeCode {
  ElementType type;
  std::string_view code;
};
constexpr std::array<TypeCode, 12> type_codes{{{ElementType::f16, "f2"},
                                               {ElementType::f32, "f4"},
                                               {ElementType::f64, "f8"},
                                               {ElementType::i8, "i1"},
                                               {ElementType::i16, "i2"},
                                               {ElementType::i32, "i4"},
                                               {ElementType::i64, "i8"},
                                               {ElementType::u8, "u1"},
                                               {ElementType::u16, "u2"},
                                               {ElementType::u32, "u4"},
                                               {ElementType::u64, "u8"},
                                               {ElementType::boolean, "b1"}}};

int64_t item_bytes(ElementType type) { return storage_bytes(type, 1); }

std::string code_of(ElementType type) {
  const auto* known = std::ranges::find(type_codes, type, &TypeCode::type);
  return known != type_codes.end() ? std::string(known->code) : fmt::format("V{}", item_bytes(type));
}

ElementType type_of(std::string_view code, std::optional<ElementType> expected) {
  const auto* known = std::ranges::find(type_codes, code, &TypeCode::code);
  if (known != type_codes.end()) return known->type;
  // ml_dtypes saves this one type under a code of its own.
  if (code == "f1") return ElementType::f8e5m2;
  if (expected && code == code_of(*expected)) return *expected;
  fail("the array holds elements of NumPy's type {}, {}", quote(code),
       expected ? fmt::format("expected {}", long_name(*expected)) : "which is not supported");
}

[[noreturn]] void damaged() { fail("the .npy header is damaged"); }

/// What follows `key` in the header, which is a Python dictionary.
std::string_view after_key(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(" '\"", header.find(':', header.find(key)));
  if (start == std::string_view::npos) damaged();
  header.remove_prefix(start + 1);
  return header.substr(std::min(header.find_first_not_of(' '), header.size()));
}

std::string_view between(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) damaged();
  return text.substr(1, end - 1);
}

struct Header {
  /// Such as "<f4".
  std::string_view descriptor;
  bool column_major = false;
  std::vector<int64_t> shape;
};

Header parse_header(std::string_view text) {
  const std::string_view descriptor = after_key(text, "descr");
  if (descriptor.starts_with('[')) fail("the array holds records, which are not supported");
  const char mark = descriptor.starts_with('"') ? '"' : '\'';
  Header header{between(descriptor, mark, mark), after_key(text, "fortran_order").starts_with("True")};
  if (header.descriptor.size() < 2) damaged();
  std::string_view sizes = between(after_key(text, "shape"), '(', ')');
  // Python 2 wrote an L after each size.
  for (size_t start = 0; (start = sizes.find_first_not_of(" ,L")) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(sizes.begin() + start, sizes.end(), header.shape.emplace_back());
    if (error != std::errc()) damaged();
    sizes.remove_prefix(end - sizes.begin());
  }
  return header;
}

/// Removes the header from `contents`.
std::string_view take_header(std::string_view& contents) {
  const auto take = [&](size_t count) {
    if (contents.size() < count) fail("the .npy file is cut short");
    const std::string_view taken = contents.substr(0, count);
    contents.remove_prefix(count);
    return taken;
  };
  if (!contents.starts_with(magic)) fail("this is not a .npy file");
  take(magic.size());
  const int major = static_cast<uint8_t>(take(2).front());
  if (major < 1 || major > 3) fail("version {} of the .npy format is not supported", major);
  const std::string_view field = take(major == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return take(length);
}

std::string convert_text(std::string_view text, const char* from, const char* to) {
  const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open(to, from), iconv_close);
  std::string result(4 * text.size(), '\0');
  char* source = const_cast<char*>(text.data());
  char* target = result.data();
  size_t source_left = text.size();
  size_t target_left = result.size();
  if (!text.empty() &&
      iconv(converter.get(), &source, &source_left, &target, &target_left) == static_cast<size_t>(-1)) {
    fail("a string is not valid Unicode");
  }
  return result.erase(result.size() - target_left);
}

/// Where the element at row-major `index` lies in column-major order.
int64_t column_major_index(int64_t index, const std::vector<int64_t>& shape) {
  int64_t place = 0;
  for (auto size = shape.rbegin(); size != shape.rend(); ++size) {
    place = place * *size + index % *size;
    index /= *size;
  }
  return place;
}

/// NumPy pads strings with zeros: bytes under the code S, and 32-bit characters under U.
Tensor parse_strings(const Header& header, std::string_view contents) {
  const size_t unit = header.descriptor[1] == 'U' ? 4 : 1;
  uint32_t length = 0;
  if (std::from_chars(header.descriptor.begin() + 2, header.descriptor.end(), length).ec != std::errc()) damaged();
  const int64_t count = element_count(header.shape);
  if (contents.size() / std::max<size_t>(length * unit, 1) < static_cast<size_t>(count))
    fail("the .npy file is cut short");
  std::vector<std::string> strings(count);
  for (int64_t index = 0; index < count; ++index) {
    const int64_t place = header.column_major ? column_major_index(index, header.shape) : index;
    const std::string_view stored = contents.substr(place * length * unit, length * unit);
    std::string& text = strings[index] =
        unit == 1 ? std::string(stored)
                  : convert_text(stored, header.descriptor.starts_with('>') ? "UCS-4BE" : "UCS-4LE", "UTF-8");
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return Tensor::from_strings(header.shape, std::move(strings));
}

std::string with_header(const std::string& descriptor, const std::vector<int64_t>& shape) {
  std::string header = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", descriptor,
                                   join(shape, " ", [](int64_t size) { return fmt::format("{},", size); }));
  // The version, the header's length and its final newline take five bytes.
  header.append(header_alignment - 1 - (magic.size() + 4 + header.size()) % header_alignment, ' ');
  header += '\n';
  std::string contents(magic);
  contents += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return contents + header;
}

std::string serialize_strings(const Tensor& tensor) {
  std::vector<std::string> texts;
  size_t width = 4;
  for (const std::string& text : tensor.strings())
    width = std::max(width, texts.emplace_back(convert_text(text, "UTF-8", "UCS-4LE")).size());
  std::string contents = with_header(fmt::format("<U{}", width / 4), tensor.shape());
  for (const std::string& text : texts) contents.append(text).append(width - text.size(), '\0');
  return contents;
}

}  // namespace

Tensor parse_npy(std::string_view contents, std::optional<ElementType> expected) {
  const Header header = parse_header(take_header(contents));
  if (header.descriptor[1] == 'U' || header.descriptor[1] == 'S') return parse_strings(header, contents);
  if (header.descriptor[1] == 'O')
    throw UserError("the array holds pickled objects", "save strings with array.astype(str)");
  const ElementType type = type_of(header.descriptor.substr(1), expected);
  const int64_t count = element_count(header.shape);
  const int64_t item = item_bytes(type);
  if (std::ssize(contents) / item < count) {
    fail("the .npy file is cut short: it has {} of {}", std::ssize(contents) / item, counted(count, "element"));
  }
  const bool big_endian = header.descriptor.starts_with('>');
  Tensor tensor = Tensor::zeros(type, header.shape);
  if (!big_endian && !header.column_major && bit_width(type) >= 8 && type != ElementType::boolean) {
    std::ranges::copy(std::as_bytes(std::span(contents)).first(count * item), tensor.mutable_bytes().begin());
    return tensor;
  }
  for (int64_t index = 0; index < count; ++index) {
    uint64_t bits = 0;
    const int64_t place = header.column_major ? column_major_index(index, header.shape) : index;
    std::memcpy(&bits, &contents[place * item], item);
    if (big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * item);
    tensor.set(index, Scalar::from_bits(type, type == ElementType::boolean ? bits != 0 : bits));
  }
  return tensor;
}

std::string serialize_npy(const Tensor& tensor) {
  const ElementType type = tensor.type();
  if (type == ElementType::string) return serialize_strings(tensor);
  const std::string code = code_of(type);
  std::string contents =
      with_header((item_bytes(type) == 1 || code.starts_with('V') ? '|' : '<') + code, tensor.shape());
  if (bit_width(type) >= 8) {
    contents.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
    return contents;
  }
  for (int64_t index = 0; index < tensor.size(); ++index) contents += static_cast<char>(tensor.at(index).bits());
  return contents;
}

}  // namespace onnxc::driver
