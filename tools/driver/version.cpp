#include "tools/driver/version.h"

namespace onnxc::driver {

std::string version() { return ONNXC_VERSION; }

}  // namespace onnxc::driver
