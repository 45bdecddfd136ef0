#include "backends/llvm/link.h"

#include <lld/Common/Driver.h>
#include <llvm/ObjCopy/CommonConfig.h>
#include <llvm/ObjCopy/ELF/ELFConfig.h>
#include <llvm/ObjCopy/ELF/ELFObjcopy.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/raw_ostream.h>

#include "backends/llvm/captured_output.h"
#include "backends/llvm/llvm_state.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"
#include "compiler/support/temporary_folder.h"

LLD_HAS_DRIVER(coff)
LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(wasm)

namespace onnxc::backends {
namespace {

void run_linker(const std::vector<std::string>& arguments) {
  std::vector<const char*> pointers;
  for (const std::string& argument : arguments) pointers.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const auto lock = lock_llvm_for_writing();
  // LLD keeps its state in globals, which a fatal error leaves in disorder.
  static bool can_run = true;
  if (!can_run) throw UserError("the linker cannot run again after its earlier failure", "restart the process");
  const lld::Result result =
      lld::lldMain(pointers, stream, stream,
                   {{lld::Gnu, &lld::elf::link}, {lld::WinLink, &lld::coff::link}, {lld::Wasm, &lld::wasm::link}});
  can_run = result.canRunAgain;
  if (result.retCode == 0) return;
  const bool cannot_write =
      messages.find("failed to write") != std::string::npos || messages.find("failed to open") != std::string::npos;
  if (cannot_write) fail("cannot write a temporary file: {}", messages);
  bug("linking failed: {}", messages);
}

/// Gives the contents of `output`, which `arguments` name. The inputs become files in `folder`.
std::string link_in(const TemporaryFolder& folder, const std::string& output, std::vector<std::string> arguments,
                    std::span<const std::string> flags, std::span<const std::string_view> inputs) {
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  for (size_t k = 0; k < inputs.size(); ++k) {
    arguments.push_back(folder / fmt::format("input{}", k));
    write_file(arguments.back(), inputs[k]);
  }
  // LLD keeps its input sections until the thread that ran it ends, which is one more reason for a new thread.
  return capture_output(output, [&] { run_linker(arguments); });
}

std::string edit_object(std::string_view object, const llvm::objcopy::CommonConfig& config) {
  const auto lock = lock_llvm_for_reading();
  auto file = llvm::object::ObjectFile::createELFObjectFile(llvm::MemoryBufferRef(object, "object"));
  if (!file) bug("cannot read an object: {}", llvm::toString(file.takeError()));
  std::string edited;
  llvm::raw_string_ostream stream(edited);
  auto& elf = llvm::cast<llvm::object::ELFObjectFileBase>(**file);
  if (auto error = llvm::objcopy::elf::executeObjcopyOnBinary(config, {}, elf, stream)) {
    bug("cannot edit the symbols of an object: {}", llvm::toString(std::move(error)));
  }
  return edited;
}

}  // namespace

std::string link_elf(std::span<const std::string_view> inputs, std::string_view script,
                     std::span<const std::string> flags, const std::string& last_resort_folder) {
  const TemporaryFolder folder(last_resort_folder);
  const std::string output = folder / "output";
  write_file(folder / "script", script);
  // A mapped output would turn a full disk into SIGBUS.
  return link_in(folder, output,
                 {"ld.lld", "--threads=1", "--no-mmap-output-file", "-o", output, "-T", folder / "script"}, flags,
                 inputs);
}

std::string link_wasm(std::span<const std::string_view> inputs, std::span<const std::string> flags,
                      const std::string& last_resort_folder) {
  const TemporaryFolder folder(last_resort_folder);
  const std::string output = folder / "output";
  return link_in(folder, output, {"wasm-ld", "--threads=1", "-o", output}, flags, inputs);
}

LinkedDll link_dll(std::span<const std::string_view> inputs, const std::string& file_name,
                   std::span<const std::string> flags, const std::string& last_resort_folder) {
  const TemporaryFolder folder(last_resort_folder);
  // Both outputs take the DLL's name from its path. Alone in a folder, it cannot meet the name of an input.
  const TemporaryFolder outputs(last_resort_folder);
  const std::string output = outputs / file_name;
  const std::string import_library = folder / "imports";
  std::string image =
      link_in(folder, output,
              {"lld-link", "-lldignoreenv", "-threads:1", "-dll", "-out:" + output, "-implib:" + import_library}, flags,
              inputs);
  const MappedFile imports(import_library);
  return {std::move(image), {reinterpret_cast<const char*>(imports.bytes().data()), imports.bytes().size()}};
}

std::string rename_symbols(std::string_view object, std::span<const std::pair<std::string, std::string>> names) {
  llvm::objcopy::CommonConfig config;
  for (const auto& [from, to] : names) config.SymbolsToRename[from] = to;
  return edit_object(object, config);
}

std::string localize_symbols(std::string_view object, std::span<const std::string> kept) {
  llvm::objcopy::CommonConfig config;
  for (const std::string& name : kept) {
    llvm::cantFail(config.SymbolsToKeepGlobal.addMatcher(llvm::objcopy::NameOrPattern::create(
        name, llvm::objcopy::MatchStyle::Literal, [](llvm::Error error) { return error; })));
  }
  return edit_object(object, config);
}

}  // namespace onnxc::backends
