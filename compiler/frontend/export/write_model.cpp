#include "compiler/frontend/export/write_model.h"

#include <filesystem>
#include <memory>

#include "compiler/frontend/export/model_encoder.h"
#include "compiler/frontend/read/fields.h"
#include "compiler/frontend/read/float6.h"
#include "compiler/support/error.h"
#include "compiler/support/output_file.h"

namespace onnxc::frontend {
namespace {

namespace fs = std::filesystem;

/// The most that protobuf parses.
constexpr int64_t max_message_bytes = INT32_MAX;
/// Smaller tensors stay in the model, as in ONNX's own tools: shape inference cannot read external ones.
constexpr int64_t min_external_bytes = 1024;
/// Runtimes map a large tensor in place if it starts on a page.
constexpr int64_t page_bytes = 4096;
constexpr int64_t min_page_aligned_bytes = 1 << 20;
constexpr int64_t cache_line_bytes = 64;

struct DataFile {
  std::string path;
  int64_t size = 0;
  /// Offsets and what lies there.
  std::vector<std::pair<int64_t, Tensor>> tensors;
};

/// Gives each weight its place in a data file.
class DataLayout {
 public:
  DataLayout(std::string model_path, int64_t max_file_size)
      : model_path_(std::move(model_path)), max_file_size_(max_file_size) {}

  Message place(std::string_view name, const Tensor& tensor) {
    const Tensor raw = as_raw_data(tensor);
    const int64_t length = std::ssize(raw.bytes());
    if (length < min_external_bytes) return encode_tensor(name, tensor);
    const int64_t alignment = length >= min_page_aligned_bytes ? page_bytes : cache_line_bytes;
    int64_t offset = files_.empty() ? 0 : (files_.back().size + alignment - 1) / alignment * alignment;
    if (files_.empty() || (max_file_size_ > 0 && offset + length > max_file_size_)) {
      files_.push_back({.path = model_path_ + (files_.empty() ? ".data" : fmt::format(".data.{}", files_.size()))});
      offset = 0;
    }
    DataFile& file = files_.back();
    file.tensors.emplace_back(offset, raw);
    file.size = offset + length;
    Message message = encode_tensor_header(name, tensor);
    message.add_message(fields::Tensor::external_data,
                        encode_entry("location", fs::path(file.path).filename().string()));
    message.add_message(fields::Tensor::external_data, encode_entry("offset", std::to_string(offset)));
    message.add_message(fields::Tensor::external_data, encode_entry("length", std::to_string(length)));
    message.add_integer(fields::Tensor::data_location, fields::external_location);
    return message;
  }

  [[nodiscard]] const std::vector<DataFile>& files() const { return files_; }

 private:
  std::string model_path_;
  int64_t max_file_size_;
  std::vector<DataFile> files_;
};

void refuse_replacing(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs) {
  for (const std::string& output : outputs) {
    std::error_code error;
    if (!fs::exists(output, error)) continue;
    for (const std::string& input : inputs) {
      if (fs::equivalent(output, input, error)) {
        throw UserError(fmt::format("{}: this would replace a file of the model that was read", output),
                        "choose another name for the output");
      }
    }
  }
}

}  // namespace

std::vector<std::string> write_model(const Model& model, const std::string& path, const WriteOptions& options) {
  DataLayout layout(path, options.max_data_file_size);
  const bool wants_external = options.external_data || options.max_data_file_size > 0 || !model.data_files.empty();
  Message message = wants_external ? Message() : encode_model(model, encode_tensor);
  if (wants_external || message.size() > max_message_bytes) {
    message =
        encode_model(model, [&](std::string_view name, const Tensor& tensor) { return layout.place(name, tensor); });
  }
  if (message.size() > max_message_bytes) fail("{}: the graph passes ONNX's limit of 2 GB even without weights", path);

  std::vector<std::string> paths{path};
  for (const DataFile& data : layout.files()) paths.push_back(data.path);
  refuse_replacing(paths, options.protected_paths);
  refuse_replacing(paths, model.data_files);

  OutputFile model_file(path);
  message.stream([&](std::span<const std::byte> piece) { model_file.append(piece); });
  std::vector<std::unique_ptr<OutputFile>> data_files;
  for (const DataFile& data : layout.files()) {
    data_files.push_back(std::make_unique<OutputFile>(data.path));
    for (const auto& [offset, tensor] : data.tensors) data_files.back()->write_at(offset, tensor.bytes());
  }
  // Nothing appears until everything is written, and the model not before its data.
  for (const std::unique_ptr<OutputFile>& file : data_files) file->commit();
  model_file.commit();
  return paths;
}

}  // namespace onnxc::frontend
