#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>

namespace onnxc::backends::gpu {

/// The functions of a library, if it opens and has them all. It stays loaded for good, since drivers and compilers
/// start threads and exit handlers.
template <class Api>
std::optional<Api> open_api(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_NODELETE);
  if (library == nullptr) return std::nullopt;
  Api api;
  bool complete = true;
  api.for_each_function([&]<class Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    complete &= function != nullptr;
  });
  dlclose(library);
  return complete ? std::optional(api) : std::nullopt;
}

}  // namespace onnxc::backends::gpu
