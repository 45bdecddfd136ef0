#include "backends/llvm/machine.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <array>
#include <mutex>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

constexpr auto x86_extensions =
    std::to_array<const char*>({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi",
                                "bmi2", "avx512f", "avx512vl", "avx512bw", "avx512dq"});

const llvm::Target& find_target(const std::string& triple) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });
  std::string error;
  const llvm::Triple parsed(triple);
  const bool supported = parsed.getArch() == llvm::Triple::x86_64 && parsed.isOSLinux();
  const llvm::Target* target = supported ? llvm::TargetRegistry::lookupTarget(triple, error) : nullptr;
  if (target == nullptr)
    throw UsageError(fmt::format("the target {} is not supported", quote(triple)), "use x86-64 Linux");
  return *target;
}

}  // namespace

Machine describe_machine(const std::string& triple, const std::string& cpu) {
  const bool native = cpu == "native";
  Machine machine{llvm::Triple::normalize(triple.empty() ? llvm::sys::getProcessTriple() : triple),
                  native ? llvm::sys::getHostCPUName().str() : cpu};
  const llvm::Target& target = find_target(machine.triple);
  using Subtarget = std::unique_ptr<llvm::MCSubtargetInfo>;
  const bool known =
      Subtarget(target.createMCSubtargetInfo(machine.triple, "x86-64", ""))->isCPUStringValid(machine.cpu);
  if (!known) {
    throw UsageError(fmt::format("the CPU {} is not known", quote(cpu)),
                     "use native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, or one of LLVM's names such as znver4");
  }
  const Subtarget named(target.createMCSubtargetInfo(machine.triple, machine.cpu, ""));
  // A virtual machine may hide extensions that its CPU's name implies.
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  for (const std::string extension : x86_extensions) {
    if (native ? host.lookup(extension) : named->checkFeatures("+" + extension)) machine.features.push_back(extension);
  }
  return machine;
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const Machine& machine) {
  std::string features = join(machine.features, ",", [](const std::string& name) { return "+" + name; });
  if (features.find("avx512f") != std::string::npos) features += ",+evex512";
  llvm::TargetOptions options;
  options.FunctionSections = true;
  return std::unique_ptr<llvm::TargetMachine>(find_target(machine.triple)
                                                  .createTargetMachine(machine.triple, "x86-64", features, options,
                                                                       llvm::Reloc::PIC_, std::nullopt,
                                                                       llvm::CodeGenOptLevel::Default));
}

}  // namespace onnxc::backends
