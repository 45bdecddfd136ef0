#include "tools/provider/plugin/library.h"

#include <algorithm>
#include <cstring>

#include "tools/provider/plugin/host_values.h"

namespace onnxc::provider {
namespace {

/// The first with set_parallel_for.
constexpr size_t least_api_size = offsetof(onnxc_api, set_parallel_for) + sizeof(void*);

bool is_settled(const onnxc_value& output) {
  return output.type != ONNXC_STRING && output.bytes != ONNXC_UNKNOWN &&
         std::ranges::count(std::span(output.shape, output.rank), ONNXC_UNKNOWN) == 0;
}

}  // namespace

/// Serves one run at a time.
class Library::Session {
 public:
  Session(const Library& library, int64_t threads)
      : host_(library.host_),
        api_(library.artifact_.api()),
        session_(nullptr, api_.free_session),
        inputs_(library.info().input_count),
        outputs_(library.info().output_count),
        copies_(inputs_.size()),
        strings_(inputs_.size()) {
    const onnxc_session_options options{sizeof options, threads};
    onnxc_session* session = nullptr;
    check(api_.create_session(library.model_.get(), &options, &session, &error_));
    session_.reset(session);
    check(api_.set_parallel_for(session, borrow_threads, this, &error_));
  }

  [[nodiscard]] int64_t threads() const { return api_.get_threads(session_.get()); }

  void run(OrtKernelContext* context, const Ports& ports) {
    context_ = context;
    for (size_t k = 0; k < inputs_.size(); ++k)
      take_input(k, host_.get(ort::KernelContext_GetInput, context, ports.inputs[k]));
    forget_buffers();
    check(call(api_.infer_outputs));
    for (size_t k = 0; k < outputs_.size(); ++k) {
      onnxc_value& output = outputs_[k];
      if (!ports.outputs[k] || !is_settled(output)) continue;
      output.buffer = host_.get(ort::GetTensorMutableData, host_output(ports.outputs[k].value(), output));
      output.capacity = output.bytes;
    }
    onnxc_status status = call(api_.run);
    if (status == ONNXC_INVALID_ARGUMENT) {
      // A caller may bind an output to the memory of an input. The library refuses that before it runs anything.
      forget_buffers();
      status = call(api_.run);
    }
    if (const std::exception_ptr failure = std::exchange(host_failure_, nullptr)) std::rethrow_exception(failure);
    check(status);
    for (size_t k = 0; k < outputs_.size(); ++k) {
      if (ports.outputs[k] && outputs_[k].buffer == nullptr) copy_output(ports.outputs[k].value(), outputs_[k]);
    }
  }

 private:
  static void borrow_threads(void* session, void (*task)(void*, size_t), void* argument, size_t count) {
    Session& self = *static_cast<Session*>(session);
    try {
      self.host_.call(ort::KernelContext_ParallelFor, self.context_, task, count, size_t{0}, argument);
    } catch (const std::exception&) {
      self.host_failure_ = std::current_exception();
    }
  }

  void check(onnxc_status status) const {
    if (status == ONNXC_INVALID_ARGUMENT) throw UsageError(error_.message);
    if (status != ONNXC_OK) throw UserError(error_.message);
  }

  onnxc_status call(decltype(onnxc_api::run) function) {
    return function(session_.get(), inputs_.data(), inputs_.size(), outputs_.data(), outputs_.size(), &error_);
  }

  void forget_buffers() { std::ranges::fill(outputs_, onnxc_output(nullptr, nullptr, 0)); }

  void take_input(size_t position, const OrtValue* value) {
    const HostTensor tensor = describe_tensor(host_, value);
    onnxc_value& input = inputs_[position];
    input = onnxc_input(nullptr, tensor.element_code, tensor.shape.size(), tensor.shape.data(), nullptr);
    if (tensor.element_code == ONNXC_STRING) {
      copies_[position] = read_tensor(host_, value);
      strings_[position].clear();
      for (const std::string& text : copies_[position].strings())
        strings_[position].push_back({text.data(), text.size()});
      input.data = strings_[position].data();
      return;
    }
    input.data = host_.get(ort::GetTensorData, value);
    if (reinterpret_cast<uintptr_t>(input.data) % alignof(double) == 0) return;
    copies_[position] = read_tensor(host_, value).aligned();
    input.data = copies_[position].bytes().data();
  }

  [[nodiscard]] OrtValue* host_output(size_t position, const onnxc_value& output) const {
    OrtValue* value = host_.get(ort::KernelContext_GetOutput, context_, position, output.shape, output.rank);
    if (value == nullptr || describe_tensor(host_, value).element_code != output.type)
      fail("output {} of a cluster has another type than ONNX Runtime expects", position);
    return value;
  }

  void copy_output(size_t position, const onnxc_value& output) const {
    OrtValue* value = host_output(position, output);
    if (output.type != ONNXC_STRING) {
      if (output.bytes > 0) std::memcpy(host_.get(ort::GetTensorMutableData, value), output.data, output.bytes);
      return;
    }
    const std::span texts(static_cast<const onnxc_string*>(output.data), element_count({output.shape, output.rank}));
    for (size_t k = 0; k < texts.size(); ++k)
      std::copy_n(texts[k].data, texts[k].size,
                  host_.get(ort::GetResizedStringTensorElementBuffer, value, k, texts[k].size));
  }

  const Host& host_;
  const onnxc_api& api_;
  std::unique_ptr<onnxc_session, void (*)(onnxc_session*)> session_;
  std::vector<onnxc_value> inputs_;
  std::vector<onnxc_value> outputs_;
  /// Of the inputs that hold strings or are not aligned.
  std::vector<Tensor> copies_;
  std::vector<std::vector<onnxc_string>> strings_;
  OrtKernelContext* context_ = nullptr;
  /// It must not pass through the library.
  std::exception_ptr host_failure_;
  onnxc_error error_{};
};

Library::Library(const Host& host, const std::vector<std::string>& files, std::optional<int64_t> device_id)
    : host_(host), artifact_(files.front()), model_(nullptr, artifact_.api().free_model) {
  if (artifact_.api().struct_size < least_api_size) fail("the library is too old to run on a host's threads");
  const onnxc_load_options options{sizeof options, device_id ? &device_id.value() : nullptr,
                                   files.size() > 1 ? files.back().c_str() : nullptr};
  onnxc_model* model = nullptr;
  onnxc_error error;
  if (artifact_.api().load_with(&options, &model, &error) != ONNXC_OK) throw UserError(error.message);
  model_.reset(model);
  most_threads_ = idle_.emplace_back(std::make_unique<Session>(*this, 0))->threads();
}

Library::~Library() = default;

std::unique_ptr<Library::Session> Library::take_session(int64_t threads) {
  std::unique_ptr<Session> session;
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    session = std::move(idle_.back());
    idle_.pop_back();
  }
  return session && session->threads() == threads ? std::move(session) : std::make_unique<Session>(*this, threads);
}

void Library::run(OrtKernelContext* context, const Ports& ports, HostThreads& threads) {
  std::unique_ptr<Session> session = take_session(threads.count(host_, context, most_threads_));
  session->run(context, ports);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(session));
}

}  // namespace onnxc::provider
