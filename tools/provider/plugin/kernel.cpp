#include "tools/provider/plugin/kernel.h"

#include <algorithm>

#include "compiler/frontend/export/wire_writer.h"
#include "compiler/support/text.h"
#include "tools/driver/cache/content_hash.h"
#include "tools/provider/plugin/host_values.h"

namespace onnxc::provider {
namespace {

/// Goes through the shapes of a run, and keeps what holds of the declared ones.
class Widening {
 public:
  Sizes of(const ClusterInput& declared, std::span<const int64_t> shape) {
    const bool has_its_rank = declared.has_rank && declared.shape.size() == shape.size();
    Sizes sizes;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t expected = has_its_rank ? declared.shape[axis] : 0;
      if (has_its_rank && expected == shape[axis]) {
        sizes.push_back(expected);
        continue;
      }
      auto same = expected < 0 ? std::ranges::find(open_, std::pair(expected, shape[axis])) : open_.end();
      if (same == open_.end()) same = open_.emplace(same, expected, shape[axis]);
      sizes.push_back(open_.begin() - same - 1);
    }
    return sizes;
  }

 private:
  /// For each size that varies, what was declared and what it is now.
  std::vector<std::pair<int64_t, int64_t>> open_;
};

}  // namespace

std::string hash_of(const Tensor& tensor) {
  const frontend::Message encoded = frontend::encode_tensor("", tensor);
  return driver::hash_stream_and_files([&](const driver::ByteConsumer& consume) { encoded.stream(consume); }, {});
}

Kernel::Kernel(const Host& host, HostThreads& threads, ClusterCode code, Ports ports)
    : OrtNodeComputeInfo{.ort_version_supported = ort_api_version},
      host_(host),
      threads_(threads),
      code_(std::move(code)),
      ports_(std::move(ports)) {
  CreateState = [](OrtNodeComputeInfo* /*kernel*/, OrtNodeComputeContext* /*context*/, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* kernel, void* /*state*/, OrtKernelContext* context) {
    Kernel& self = *static_cast<Kernel*>(kernel);
    return self.host_.status_of([&] {
      self.check_constants(context);
      self.library_for(context).run(context, self.ports_, self.threads_);
    });
  };
  ReleaseState = [](OrtNodeComputeInfo* /*kernel*/, void* /*state*/) {};
}

/// The host puts in the values of add_initializer only after the clusters have been compiled, and does not tell of
/// them.
void Kernel::check_constants(const OrtKernelContext* context) {
  if (has_checked_constants_) return;
  for (const auto& [name, position, hash] : code_.constants) {
    if (hash_of(read_tensor(host_, host_.get(ort::KernelContext_GetInput, context, position))) == hash) continue;
    throw UserError(
        fmt::format("the constant {} was replaced after it had been compiled, as by add_initializer", quote(name)),
        "replace it in the model, or list it among the model's inputs");
  }
  has_checked_constants_ = true;
}

Library& Kernel::library_for(const OrtKernelContext* context) {
  if (!code_.compile_variant) return *code_.library;
  std::vector<Sizes> shapes;
  Widening widening;
  for (size_t k = 0; k < code_.declared.size(); ++k) {
    const OrtValue* input = host_.get(ort::KernelContext_GetInput, context, ports_.inputs[k]);
    shapes.push_back(widening.of(code_.declared[k], describe_tensor(host_, input).shape));
  }
  if (code_.library && std::ranges::equal(shapes, code_.declared, {}, {}, &ClusterInput::shape)) return *code_.library;
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Library>& variant = variants_[shapes];
  if (!variant) variant = code_.compile_variant(shapes);
  return *variant;
}

}  // namespace onnxc::provider
