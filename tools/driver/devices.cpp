#include "tools/driver/devices.h"

#include <unistd.h>

#include "tools/driver/compile.h"

namespace onnxc::driver {

std::vector<DeviceInfo> list_devices() {
  const backends::Machine cpu = make_backend({})->machine();
  std::vector<DeviceInfo> devices = backends::gpu::list_devices();
  devices.insert(devices.begin(), {"cpu", 0, cpu.cpu, cpu.triple, ::sysconf(_SC_PHYS_PAGES) * ::getpagesize()});
  return devices;
}

}  // namespace onnxc::driver
