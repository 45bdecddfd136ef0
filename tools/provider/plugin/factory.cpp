// The two functions that the library exports, and the factory that they give.

#include <dlfcn.h>

#include <filesystem>
#include <list>
#include <mutex>

#include "tools/driver/version.h"
#include "tools/provider/plugin/program.h"
#include "tools/provider/plugin/provider.h"

namespace onnxc::provider {
namespace {

/// Absolute, since the host may change its working folder.
std::string own_path() {
  Dl_info library{};
  ::dladdr(reinterpret_cast<void*>(&own_path), &library);
  return std::filesystem::weakly_canonical(std::filesystem::absolute(library.dli_fname));
}

class Factory : public OrtEpFactory {
 public:
  Factory(const OrtApiBase* base, const Host& host)
      : OrtEpFactory{.ort_version_supported = ort_api_version}, base_(base), host_(host) {
    GetName = [](const OrtEpFactory* /*factory*/) { return provider_name; };
    GetVendor = [](const OrtEpFactory* /*factory*/) { return "onnx-compile"; };
    GetVendorId = [](const OrtEpFactory* /*factory*/) { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* factory) { return static_cast<const Factory*>(factory)->version_.c_str(); };
    GetSupportedDevices = offer_cpu;
    CreateEp = create_provider;
    ReleaseEp = [](OrtEpFactory* /*factory*/, OrtEp* provider) { delete static_cast<Provider*>(provider); };
    // All tensors are in the host's memory, also for a GPU.
    CreateAllocator = [](OrtEpFactory* /*factory*/, const OrtMemoryInfo* /*memory*/,
                         const OrtKeyValuePairs* /*options*/, OrtAllocator** allocator) -> OrtStatus* {
      *allocator = nullptr;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory* /*factory*/, OrtAllocator* /*allocator*/) {};
    CreateDataTransfer = [](OrtEpFactory* /*factory*/, OrtDataTransferImpl** transfer) -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory* /*factory*/) { return false; };
  }

  /// The host reaches a session's provider through the factory, even after it has released that, and at exit. So there
  /// is one for each copy of ONNX Runtime in the process, which never ends, and the library is never unloaded.
  static Factory& of(const OrtApiBase* base, const Host& host) {
    static std::mutex mutex;
    static auto& factories = *new std::list<Factory>();
    const std::lock_guard lock(mutex);
    for (Factory& factory : factories) {
      if (factory.base_ == base) return factory;
    }
    return factories.emplace_back(base, host);
  }

 private:
  static OrtStatus* offer_cpu(OrtEpFactory* factory, const OrtHardwareDevice* const* devices, size_t count,
                              OrtEpDevice** offered, size_t most, size_t* offered_count) {
    const Host& host = static_cast<Factory*>(factory)->host_;
    *offered_count = 0;
    return host.status_of([&] {
      for (const OrtHardwareDevice* device : std::span(devices, count)) {
        if (most == 0 || host.call(ort::HardwareDevice_Type, device) != OrtHardwareDeviceType_CPU) continue;
        offered[0] = host.get(ort::CreateEpDevice, factory, device, nullptr, nullptr);
        *offered_count = 1;
        return;
      }
    });
  }

  static OrtStatus* create_provider(OrtEpFactory* factory, const OrtHardwareDevice* const* /*devices*/,
                                    const OrtKeyValuePairs* const* /*metadata*/, size_t /*count*/,
                                    const OrtSessionOptions* options, const OrtLogger* logger, OrtEp** provider) {
    const Factory& self = *static_cast<Factory*>(factory);
    return self.host_.status_of([&] {
      *provider = new Provider(self.host_, logger, find_program(self.path_), read_session_options(self.host_, options));
    });
  }

  const OrtApiBase* base_;
  const Host host_;
  const std::string path_ = own_path();
  const std::string version_ = driver::version();
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* CreateEpFactories(const char* /*registered_name*/, const OrtApiBase* base, const OrtLogger* /*logger*/,
                             OrtEpFactory** factories, size_t most, size_t* count) {
  *count = 0;
  // The tables of a host are the same whichever version is asked for, and all can make a status.
  const Host host(base->GetApi(1), base->GetVersionString());
  return host.status_of([&] {
    if (base->GetApi(ort_api_version) == nullptr)
      fail("{} needs ONNX Runtime 1.24 or later, not {}", provider_name, base->GetVersionString());
    if (most == 0) return;
    factories[0] = &Factory::of(base, host);
    *count = 1;
  });
}

OrtStatus* ReleaseEpFactory(OrtEpFactory* /*factory*/) { return nullptr; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace onnxc::provider
