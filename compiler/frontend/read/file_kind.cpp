#include "compiler/frontend/read/file_kind.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

using namespace std::string_view_literals;

/// The Git LFS specification keeps pointers below this size.
constexpr size_t max_pointer_bytes = 1024;
constexpr size_t sniffed_bytes = 512;
constexpr size_t quoted_bytes = 60;

constexpr std::string_view export_hint = "export the model to ONNX first";
constexpr std::string_view torch_hint = "export the model to ONNX first, for instance with torch.onnx.export";
constexpr std::string_view unpack_hint = "unpack it first";

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view what;
  std::string_view hint;
};

constexpr std::array signatures{
    Signature{0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint",
              "unpack an archive; export a checkpoint to ONNX, for instance with torch.onnx.export"},
    Signature{0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint", torch_hint},
    Signature{0, "\x80\x03", "a Python pickle, such as a PyTorch checkpoint", torch_hint},
    Signature{0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint", torch_hint},
    Signature{0, "\x80\x05", "a Python pickle, such as a PyTorch checkpoint", torch_hint},
    Signature{0, "GGUF", "a GGUF file", export_hint},
    Signature{0, "\x89HDF", "an HDF5 file, such as a Keras model", export_hint},
    Signature{4, "TFL3", "a TensorFlow Lite model", export_hint},
    Signature{4, "ORTM", "a model in ONNX Runtime's own .ort format", "use the .onnx file that it was made from"},
    Signature{0, "\x93NUMPY", "a NumPy array", ""},
    Signature{0, "\177ELF", "a compiled library or program", ""},
    Signature{0, "\x1f\x8b", "a gzip archive", unpack_hint},
    Signature{0, "\xfd\x37zXZ", "an xz archive", unpack_hint},
    Signature{0, "\x28\xb5\x2f\xfd", "a zstd archive", unpack_hint},
    Signature{257, "ustar\0"sv, "a tar archive", unpack_hint},
    Signature{257, "ustar  \0"sv, "a tar archive", unpack_hint},
};

[[noreturn]] void refuse(std::string_view what, std::string_view hint) {
  throw UserError(fmt::format("this is {}, not an ONNX model", what), std::string(hint));
}

/// The length of a JSON header as 64 bits, then that header.
bool is_safetensors(std::string_view contents) {
  uint64_t header_bytes = 0;
  if (contents.size() <= sizeof header_bytes) return false;
  std::memcpy(&header_bytes, contents.data(), sizeof header_bytes);
  return header_bytes >> 32 == 0 && contents[sizeof header_bytes] == '{';
}

bool is_space(char c) { return std::isspace(static_cast<unsigned char>(c)) != 0; }
bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

bool is_text(std::string_view contents) {
  return std::ranges::all_of(contents.substr(0, sniffed_bytes),
                             [](char c) { return static_cast<unsigned char>(c) >= ' ' || is_space(c); });
}

std::string_view skip_blanks_and_comments(std::string_view text) {
  while (!text.empty() && (is_space(text.front()) || text.front() == '#')) {
    text.remove_prefix(text.front() == '#' ? std::min(text.find('\n'), text.size()) : 1);
  }
  return text;
}

/// Whether `text` starts with a field of ModelProto and a colon or brace.
bool starts_with_model_field(std::string_view text) {
  constexpr std::array names{"ir_version"sv,     "opset_import"sv,  "producer_name"sv, "producer_version"sv,
                             "domain"sv,         "model_version"sv, "doc_string"sv,    "graph"sv,
                             "metadata_props"sv, "functions"sv};
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, is_word));
  const std::string_view rest = skip_blanks_and_comments(text.substr(word.size()));
  return std::ranges::count(names, word) > 0 && (rest.starts_with(':') || rest.starts_with('{'));
}

ModelFormat identify_text_format(std::string_view contents) {
  const std::string_view text = skip_blanks_and_comments(contents);
  if (text.empty()) fail("the file is empty but for blank lines and comments");
  if (text.starts_with('{')) return ModelFormat::json;
  if (text.starts_with('<')) {
    if (starts_with_model_field(skip_blanks_and_comments(text.substr(1)))) return ModelFormat::onnx_text;
    refuse("a web page (HTML or XML)", "download the file itself, by the page's \"raw\" or \"download\" link");
  }
  if (starts_with_model_field(text)) return ModelFormat::protobuf_text;
  if (text.substr(0, text.find('{')).find("=>") != std::string_view::npos) return ModelFormat::onnx_text;
  refuse("text that starts " + quote(text.substr(0, std::min(text.find('\n'), quoted_bytes))), "");
}

}  // namespace

void refuse_lfs_pointer(std::string_view contents) {
  if (contents.size() < max_pointer_bytes && contents.starts_with("version https://git-lfs")) {
    throw UserError("this is a Git LFS pointer, not the file that it stands for",
                    "run `git lfs pull` in the repository, or download the file itself");
  }
}

ModelFormat identify_model_format(std::string_view contents) {
  if (contents.empty()) fail("the file is empty");
  // Writers put ir_version first, whose tag is this byte. A safetensors header's length can start with it too.
  const bool starts_like_onnx = contents.front() == '\x08';
  refuse_lfs_pointer(contents);
  if (is_safetensors(contents)) refuse("a safetensors file of weights", torch_hint);
  if (starts_like_onnx) return ModelFormat::binary;
  for (const Signature& signature : signatures) {
    if (contents.size() > signature.offset && contents.substr(signature.offset).starts_with(signature.magic)) {
      refuse(signature.what, signature.hint);
    }
  }
  return is_text(contents) ? identify_text_format(contents) : ModelFormat::binary;
}

}  // namespace onnxc::frontend
