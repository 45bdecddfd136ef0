#include "compiler/support/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "compiler/support/error.h"

namespace onnxc {

TemporaryFolder::TemporaryFolder(const std::string& last_resort) {
  const char* chosen = std::getenv("TMPDIR");
  for (const char* parent : {chosen, "/tmp", last_resort.c_str()}) {
    if (parent == nullptr || *parent == '\0') continue;
    // An absolute path survives a change of the working folder, and cannot be taken for an option.
    std::error_code ignored;
    path_ = (std::filesystem::absolute(parent, ignored) / "onnx-compile-XXXXXX").string();
    if (::mkdtemp(path_.data()) != nullptr) return;
  }
  throw UserError("cannot make a temporary folder: " + std::generic_category().message(errno),
                  "set TMPDIR to a folder that you can write");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace onnxc
