#include "compiler/frontend/read/read_model.h"

#include "compiler/frontend/read/fields.h"
#include "compiler/frontend/read/file_kind.h"
#include "compiler/frontend/read/model_decoder.h"
#include "compiler/frontend/read/text_formats.h"
#include "compiler/frontend/read/well_formed.h"
#include "compiler/support/mapped_file.h"

namespace onnxc::frontend {
namespace {

/// Older files are all in opset 1.
constexpr int64_t first_ir_with_opsets = 3;

/// Where a ModelProto has the producer's name, a TensorProto has a number.
bool is_tensor_proto(Bytes message) {
  try {
    bool typed = false;
    for (const Field& field : Fields(message)) {
      typed = typed || (field.number == fields::Tensor::data_type && field.type == WireType::varint);
    }
    return typed;
  } catch (const MalformedMessage&) {
    return false;
  }
}

Model read_binary(Bytes message, std::shared_ptr<const void> owner, const std::string& path) {
  TensorDecoder tensors(std::move(owner), path);
  try {
    Model model = decode_model(message, tensors);
    if (model.opsets.empty() && model.ir_version > 0 && model.ir_version < first_ir_with_opsets)
      model.opsets = {{"", 1}};
    // The opsets come after the graph, so a file that is cut off just there still decodes.
    if (model.opsets.empty()) fail("the model imports no opset, so it is probably truncated");
    make_well_formed(model);
    return model;
  } catch (const MalformedMessage& error) {
    if (is_tensor_proto(message)) fail("this is a tensor (a TensorProto), not an ONNX model");
    throw UserError(fmt::format("the file is truncated or corrupt, or not an ONNX model: {}", error.what()),
                    "if it was downloaded, the download may have been cut off");
  }
}

Model read_text(std::string_view text, ModelFormat format, const std::string& path) {
  const auto binary = std::make_shared<const std::string>(binary_from_text(text, format));
  return read_binary(std::as_bytes(std::span(*binary)), binary, path);
}

Model read_any_format(Bytes bytes, std::shared_ptr<const void> owner, const std::string& path) {
  std::string_view contents = as_text(bytes);
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (contents.starts_with(byte_order_mark)) contents.remove_prefix(byte_order_mark.size());
  const ModelFormat format = identify_model_format(contents);
  return format == ModelFormat::binary ? read_binary(bytes, std::move(owner), path) : read_text(contents, format, path);
}

}  // namespace

Model read_model(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  return read_any_format(file->bytes(), file, path);
}

Model read_model_bytes(Bytes bytes, const std::string& data_folder) {
  return read_any_format(bytes, nullptr, data_folder.empty() ? "" : data_folder + "/");
}

Model parse_model_text(std::string_view text) { return read_text(text, ModelFormat::onnx_text, "model.onnxtxt"); }

}  // namespace onnxc::frontend
