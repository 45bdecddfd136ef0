#include "tools/driver/model_source.h"

#include "compiler/frontend/export/model_encoder.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/frontend/read/well_formed.h"
#include "tools/driver/cache/content_hash.h"

namespace onnxc::driver {
namespace {

SourceModel read(const ModelFile& file) {
  frontend::Model model = frontend::read_model(file.path);
  std::vector<std::string> paths = model.data_files;
  paths.insert(paths.begin(), file.path);
  return {std::move(model), [paths] { return hash_files(paths, 1); }};
}

SourceModel read(const ModelBytes& source) {
  frontend::Model model = frontend::read_model_bytes(source.bytes, source.data_folder);
  auto hash = [bytes = source.bytes, data_files = model.data_files] {
    return hash_stream_and_files([&](const ByteConsumer& consume) { consume(bytes); }, data_files);
  };
  return {std::move(model), std::move(hash)};
}

SourceModel read(frontend::Model&& model) {
  frontend::make_well_formed(model);
  auto hash = [encoded = frontend::encode_model(model, frontend::encode_tensor)] {
    return hash_stream_and_files([&](const ByteConsumer& consume) { encoded.stream(consume); }, {});
  };
  return {std::move(model), std::move(hash)};
}

}  // namespace

SourceModel read_source(ModelSource source) {
  return std::visit([](auto& alternative) { return read(std::move(alternative)); }, source);
}

}  // namespace onnxc::driver
