#include "backends/package/loaded_artifact.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>

#include "backends/package/web/wasm_format.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"

namespace onnxc::backends {
namespace {

#if defined(__aarch64__)
constexpr uint16_t own_machine = EM_AARCH64;
#else
constexpr uint16_t own_machine = EM_X86_64;
#endif

/// Calls a function of the C interface, whose last parameter is the error.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  onnxc_error error;
  if (function(arguments..., &error) != ONNXC_OK) throw UserError(error.message);
}

/// Opening a library runs its code, and crashes if it is cut off, so the file is looked at first.
void check_file(const std::string& path) {
  const MappedFile file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (bytes.starts_with(wasm::magic))
    throw UserError("the module is for WebAssembly",
                    "load it with its .mjs file, or compile it again without --mtriple");
  if (bytes.starts_with("MZ"))
    throw UserError("the library is for Windows, which this machine is not",
                    "run it there, or compile it again without --mtriple");
  constexpr size_t first_page = 4096;
  Elf64_Ehdr header{};
  if (bytes.size() < sizeof header || !bytes.starts_with(ELFMAG) ||
      bytes.substr(0, first_page).find({"onnxc\0\0\0", 8}) == std::string_view::npos) {
    throw UserError("not a library that onnx-compile wrote", "make one with `onnx-compile MODEL -o OUT.so`");
  }
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.e_shoff > bytes.size() || bytes.size() - header.e_shoff < header.e_shnum * sizeof(Elf64_Shdr)) {
    fail("the library is cut off");
  }
  // The loader would say that there is no such file.
  if (header.e_machine != own_machine) {
    throw UserError(fmt::format("the library is for {}, which this machine is not",
                                header.e_machine == EM_AARCH64 ? "aarch64" : "x86_64"),
                    "run it there, or compile it again without --mtriple");
  }
}

}  // namespace

LoadedArtifact::LoadedArtifact(const std::string& path) {
  check_file(path);
  // A name without a slash would be searched for.
  const std::string location = path.find('/') == std::string::npos ? "./" + path : path;
  void* handle = ::dlopen(location.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail("cannot load the library: {}", ::dlerror());
  library_ = {handle, ::dlclose};
  const auto get_api = reinterpret_cast<onnxc_get_api_function>(::dlsym(handle, "onnxc_get_api"));
  if (get_api != nullptr) api_ = get_api(ONNXC_INTERFACE_VERSION);
  if (api_ == nullptr) fail("the library does not have the interface of a compiled model");
}

ArtifactSession::ArtifactSession(LoadedArtifact artifact, int64_t threads, std::optional<int64_t> device_id)
    : artifact_(std::move(artifact)), session_(nullptr, artifact_.api().free_session) {
  const onnxc_api& api = artifact_.api();
  onnxc_model* loaded = nullptr;
  if (artifact_.has_version_2()) {
    const onnxc_load_options load_options{sizeof load_options, device_id ? &*device_id : nullptr};
    call(api.load_with, &load_options, &loaded);
  } else {
    if (device_id.value_or(0) != 0) fail("device {} was asked for, and the model runs on the CPU", *device_id);
    call(api.load, nullptr, &loaded);
  }
  const std::unique_ptr<onnxc_model, void (*)(onnxc_model*)> model(loaded, api.free_model);
  const onnxc_session_options options{sizeof options, threads};
  onnxc_session* session = nullptr;
  call(api.create_session, model.get(), &options, &session);
  session_.reset(session);
}

std::vector<Tensor> ArtifactSession::run(std::span<const Tensor> inputs) {
  std::vector<Tensor> aligned;
  std::vector<onnxc_value> input_values;
  for (const Tensor& input : inputs) aligned.push_back(input.aligned());
  for (const Tensor& input : aligned) input_values.push_back(as_input(input));
  std::vector<onnxc_value> output_values(artifact_.info().output_count, onnxc_output(nullptr, nullptr, 0));
  run(input_values, output_values);
  std::vector<Tensor> outputs;
  for (const onnxc_value& output : output_values) outputs.push_back(to_tensor(output));
  return outputs;
}

void ArtifactSession::run(std::span<const onnxc_value> inputs, std::span<onnxc_value> outputs) {
  call(artifact_.api().run, handle(), inputs.data(), inputs.size(), outputs.data(), outputs.size());
}

void ArtifactSession::reset_state() {
  if (artifact_.has_version_2()) call(artifact_.api().reset_state, handle());
}

void ArtifactSession::rewind_state(int64_t length) {
  if (artifact_.has_version_2()) call(artifact_.api().rewind_state, handle(), length);
}

int64_t ArtifactSession::state_length() const {
  return artifact_.has_version_2() ? artifact_.api().get_state_length(handle()) : 0;
}

std::vector<Tensor> ArtifactSession::get_state() {
  std::vector<onnxc_value> values(artifact_.state_count(), onnxc_output(nullptr, nullptr, 0));
  if (!values.empty()) call(artifact_.api().get_state, handle(), values.data(), values.size());
  std::vector<Tensor> states;
  for (const onnxc_value& value : values) states.push_back(to_tensor(value));
  return states;
}

void ArtifactSession::set_state(std::span<const Tensor> states) {
  std::vector<onnxc_value> values;
  for (const Tensor& state : states) values.push_back(as_input(state));
  if (artifact_.has_version_2()) call(artifact_.api().set_state, handle(), values.data(), values.size());
}

void ArtifactSession::set_trace(onnxc_trace_function function, void* context) {
  if (artifact_.has_version_2()) call(artifact_.api().set_trace, handle(), function, context);
}

void ArtifactSession::set_seed(uint64_t seed) {
  if (artifact_.api().struct_size > offsetof(onnxc_api, set_seed)) call(artifact_.api().set_seed, handle(), seed, 0);
}

void ArtifactSession::set_profiling(bool enabled) { call(artifact_.api().set_profiling, handle(), enabled ? 1 : 0); }

std::vector<onnxc_launch_profile> ArtifactSession::profile() const {
  std::vector<onnxc_launch_profile> launches(artifact_.info().launch_count, {sizeof(onnxc_launch_profile)});
  for (size_t k = 0; k < launches.size(); ++k) call(artifact_.api().get_profile, handle(), k, &launches[k]);
  return launches;
}

Tensor to_tensor(const onnxc_value& value) {
  if (value.type == ONNXC_STRING) {
    std::vector<std::string> strings;
    for (const onnxc_string& text :
         std::span(static_cast<const onnxc_string*>(value.data), value.bytes / sizeof(onnxc_string))) {
      strings.emplace_back(text.data, text.size);
    }
    return Tensor::from_strings({value.shape, value.shape + value.rank}, std::move(strings));
  }
  Tensor tensor = Tensor::uninitialized(static_cast<ElementType>(value.type), {value.shape, value.shape + value.rank});
  if (value.bytes > 0) std::memcpy(tensor.mutable_bytes().data(), value.data, value.bytes);
  return tensor;
}

onnxc_value as_input(const Tensor& tensor, const char* name) {
  return onnxc_input(name, static_cast<onnxc_type>(tensor.type()), tensor.shape().size(), tensor.shape().data(),
                     tensor.bytes().data());
}

}  // namespace onnxc::backends
