#include "tools/provider/plugin/compiler.h"

#include "compiler/frontend/export/model_encoder.h"
#include "compiler/frontend/export/write_model.h"
#include "compiler/support/text.h"
#include "tools/driver/cache/content_hash.h"
#include "tools/provider/plugin/program.h"

namespace onnxc::provider {
namespace {

/// A model on disk, for as long as the program needs it.
class WrittenModel {
 public:
  WrittenModel(const frontend::Model& model, const std::string& path) : files_(frontend::write_model(model, path)) {}
  WrittenModel(const WrittenModel&) = delete;
  WrittenModel& operator=(const WrittenModel&) = delete;
  ~WrittenModel() {
    for (const std::string& path : files_) ::unlink(path.c_str());
  }

 private:
  std::vector<std::string> files_;
};

/// Reads all the weights, since nothing else says that they are those of an earlier session.
std::string hash_of(const frontend::Model& model) {
  const frontend::Message encoded = frontend::encode_model(model, frontend::encode_tensor);
  return driver::hash_stream_and_files([&](const driver::ByteConsumer& consume) { encoded.stream(consume); }, {});
}

}  // namespace

Compiler::Compiler(const Host& host, const Log& log, std::string program, ProviderOptions options)
    : host_(host), log_(log), program_(std::move(program)), options_(std::move(options)) {}

const Setup& Compiler::setup() {
  if (!setup_) setup_ = decode<Setup>(ask(program_, {.kind = Request::Kind::setup, .options = options_}));
  return setup_.value();
}

PlannedGraph Compiler::partition(const frontend::Model& graph, const Circumstances& circumstances,
                                 const std::string& host_model) {
  Request request{.kind = Request::Kind::partition, .circumstances = circumstances};
  const std::string key = driver::hash_bytes(setup().key + hash_of(graph) + encode(request));
  const auto entry = std::make_shared<const CacheEntry>(setup(), key);
  if (entry->is_temporary()) {
    log_.warn(fmt::format("cannot write the cache {}, so each session compiles; set the option cache_dir",
                          quote(setup().cache_folder)));
  }
  request.options = options_;
  request.model = entry->folder() / "graph.onnx";
  request.host_model = host_model;
  return {entry, plan(*entry, "graph", [&] {
            const WrittenModel written(graph, request.model);
            return ask(program_, request);
          })};
}

std::unique_ptr<Library> Compiler::variant(const CacheEntry& entry, const Cluster& cluster,
                                           const std::vector<Sizes>& shapes) const {
  Request request{.kind = Request::Kind::variant, .model = cluster.source, .shapes = shapes};
  request.name = "variant_" + driver::hash_bytes(encode(request));
  request.options = options_;
  request.model = entry.folder() / cluster.source;
  return load(entry, plan(entry, request.name, [&] { return ask(program_, request); }).clusters.at(0));
}

std::unique_ptr<Library> Compiler::load(const CacheEntry& entry, const Cluster& cluster) const {
  return std::make_unique<Library>(host_, files_of(entry, cluster), std::nullopt);
}

Plan Compiler::plan(const CacheEntry& entry, const std::string& name,
                    const std::function<std::string()>& answer) const {
  bool was_stored = true;
  Plan result = entry.plan(name, [&] {
    was_stored = false;
    return decode<Plan>(answer());
  });
  log_.info((was_stored ? "found in the cache: " : "compiled into ") + quote(entry.folder().string()));
  for (const Note& note : result.notes) note.is_warning ? log_.warn(note.text) : log_.info(note.text);
  return result;
}

std::vector<std::string> files_of(const CacheEntry& entry, const Cluster& cluster) {
  std::vector<std::string> paths;
  for (const std::string& name : cluster.files) paths.push_back(entry.folder() / name);
  return paths;
}

}  // namespace onnxc::provider
