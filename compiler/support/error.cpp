#include "compiler/support/error.h"

namespace onnxc {

void broken_invariant(const char* condition, const char* file, int line) {
  const std::string_view path = file;
  bug("{}:{}: expected {}", path.substr(path.rfind('/') + 1), line, condition);
}

}  // namespace onnxc
