#include "backends/package/library_file.h"

#include "backends/llvm/link.h"
#include "backends/package/header/c_header.h"

namespace onnxc::backends {

int64_t weights_alignment(const TargetFiles& target, int64_t weight_bytes) {
  // Below this, the padding before aligned weights would be a large part of the file.
  constexpr int64_t least_weights_for_huge_pages = 4 * huge_page;
  return target.format == ObjectFormat::elf && weight_bytes >= least_weights_for_huge_pages ? huge_page
                                                                                            : target.page_bytes;
}

std::string named_runtime(const TargetFiles& target, const std::string& name) {
  std::vector<std::pair<std::string, std::string>> names{{"model_program", name + "_program"}};
  for (const std::string& function : exported_functions())
    names.emplace_back("model_" + function, name + "_" + function);
  return rename_symbols(target.runtime, names);
}

}  // namespace onnxc::backends
