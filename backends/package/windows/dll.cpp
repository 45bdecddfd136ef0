#include "backends/package/windows/dll.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/llvm/link.h"
#include "backends/package/header/c_header.h"
#include "backends/package/windows/pe_format.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

/// Windows refuses an image of more than 0x77000000 bytes, and this leaves room for code.
constexpr int64_t most_weight_bytes = int64_t{7} << 28;

template <class T>
T read_at(const std::string& image, size_t offset) {
  ONNXC_ASSERT(offset + sizeof(T) <= image.size());
  T value;
  std::memcpy(&value, &image[offset], sizeof value);
  return value;
}

}  // namespace

Dll::Dll(const TargetFiles& target, std::string name, std::string file_name, std::optional<int64_t> weight_bytes)
    : target_(target), name_(std::move(name)), file_name_(std::move(file_name)), weight_bytes_(weight_bytes) {
  if (weight_bytes.value_or(0) > most_weight_bytes)
    throw UserError("a DLL cannot hold more than 1.75 GiB of weights", "use --weights external");
}

std::vector<std::string> Dll::linker_flags() const {
  // With sections on whole pages of the file, processes share the weights. The time would make builds differ.
  std::vector<std::string> flags{"-machine:x64",          "-noentry",
                                 "-nodefaultlib",         "-timestamp:0",
                                 "-opt:ref,noicf",        fmt::format("-filealign:{}", target_.page_bytes),
                                 "-export:onnxc_get_api", "-export:onnxc_python_run_1"};
  for (const std::string& function : exported_functions()) {
    flags.push_back(name_ == "model" ? "-export:model_" + function
                                     : fmt::format("-export:{0}_{1}=model_{1}", name_, function));
  }
  return flags;
}

int64_t Dll::widen_last_section(std::string& image, int64_t bytes) {
  const size_t header_place = read_at<uint32_t>(image, pe::place_of_header_offset);
  auto header = read_at<pe::Header>(image, header_place);
  const size_t section_place = header_place + sizeof header + (header.section_count - 1) * sizeof(pe::Section);
  auto section = read_at<pe::Section>(image, section_place);
  ONNXC_ASSERT(std::string_view(section.name, sizeof section.name) == ".weights");
  ONNXC_ASSERT(section.offset + section.file_bytes == image.size());

  const auto pages = static_cast<uint32_t>((bytes + target_.page_bytes - 1) / target_.page_bytes * target_.page_bytes);
  header.data_bytes += pages - section.file_bytes;
  header.image_bytes = section.address + pages;
  section.memory_bytes = section.file_bytes = pages;
  section.flags &= ~pe::section_is_discardable;
  std::memcpy(&image[header_place], &header, sizeof header);
  std::memcpy(&image[section_place], &section, sizeof section);
  image.resize(section.offset);
  weights_offset_ = section.offset;
  return weights_offset_ + pages;
}

LibraryFile::Linked Dll::write(Output& file, std::span<const std::string> objects, const std::string& folder) {
  std::vector<std::string_view> inputs(objects.begin(), objects.end());
  inputs.push_back(target_.runtime);
  LinkedDll linked = link_dll(inputs, file_name_, linker_flags(), folder);
  int64_t file_bytes = std::ssize(linked.image);
  if (weight_bytes_) {
    file_bytes = widen_last_section(linked.image, std::max<int64_t>(weight_bytes_.value(), 1));
    file.write_at(file_bytes - 1, std::array<std::byte, 1>{});
  }
  file.write_at(0, std::as_bytes(std::span(linked.image)));
  return {file_bytes, std::ssize(linked.image), std::move(linked.import_library)};
}

}  // namespace onnxc::backends
