#include "backends/package/static/static_library.h"

#include "backends/llvm/link.h"
#include "backends/package/elf_object.h"
#include "backends/package/header/c_header.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

constexpr std::string_view archive_magic = "!<arch>\n";
constexpr int64_t member_header_bytes = 60;
/// The index has 32-bit offsets, which some linkers read as signed.
constexpr int64_t most_weight_bytes = (int64_t{1} << 31) - (1 << 20);

/// Without a time or an owner, so that equal models give equal bytes.
std::string member_header(std::string_view name, int64_t bytes) {
  return fmt::format("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", name, 0, 0, 0, 644, bytes);
}

void append_big_endian(std::string& text, int64_t number) {
  for (int shift = 24; shift >= 0; shift -= 8) text += static_cast<char>(number >> shift);
}

}  // namespace

StaticLibrary::StaticLibrary(const TargetFiles& target, std::string name, int64_t weight_bytes)
    : target_(target), name_(std::move(name)), weight_bytes_(weight_bytes + weight_bytes % 2) {
  if (weight_bytes > most_weight_bytes) {
    throw UserError("a static library cannot hold 2 GiB of weights or more", "use --weights external");
  }
  std::string names = weights_symbol(name_) + '\0';
  for (const std::string& function : exported_functions())
    names += functions_.emplace_back(name_ + "_" + function) + '\0';
  const int64_t symbols = 1 + std::ssize(functions_);
  const int64_t before_names = std::ssize(archive_magic) + member_header_bytes + 4 * (1 + symbols);
  // Members need only start at even offsets, but LLD reads an object faster if it is aligned.
  while ((before_names + std::ssize(names) + member_header_bytes) % 64 != 0) names += '\0';
  const int64_t weights_member = before_names + std::ssize(names);
  const std::string object = head_of_blob_object(target, weights_symbol(name_), weight_bytes_);
  const int64_t code_member = weights_member + member_header_bytes + std::ssize(object) + weight_bytes_;

  head_ = std::string(archive_magic) + member_header("/", 4 * (1 + symbols) + std::ssize(names));
  append_big_endian(head_, symbols);
  for (int64_t k = 0; k < symbols; ++k) append_big_endian(head_, k == 0 ? weights_member : code_member);
  head_ += names + member_header("weights.o/", std::ssize(object) + weight_bytes_) + object;
}

LibraryFile::Linked StaticLibrary::write(Output& file, std::span<const std::string> objects,
                                         const std::string& folder) {
  const std::string runtime = named_runtime(target_, name_);
  std::vector<std::string_view> inputs{runtime, target_.device};
  inputs.insert(inputs.end(), objects.begin(), objects.end());
  // In groups, a linker would drop one model's copies of the runtime's inline functions, which are now local.
  const std::vector<std::string> flags{"-r", "--force-group-allocation"};
  const std::string object = localize_symbols(link_elf(inputs, "", flags, folder), functions_);
  std::string member = member_header("model.o/", std::ssize(object)) + object;
  member.resize(member.size() + member.size() % 2, '\n');
  file.write_at(0, std::as_bytes(std::span(head_)));
  const int64_t code_offset = weights_offset() + weight_bytes_;
  file.write_at(code_offset, std::as_bytes(std::span(member)));
  return {code_offset + std::ssize(member), std::ssize(member)};
}

}  // namespace onnxc::backends
