#include "backends/llvm/machine.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <array>
#include <span>

#include "backends/llvm/llvm_state.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::backends {
namespace {

constexpr auto x86_extensions = std::to_array<const char*>(
    {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "avxvnni", "avx512f",
     "avx512vl", "avx512bw", "avx512dq", "avx512vnni", "avx512bf16"});
constexpr auto arm_extensions = std::to_array<const char*>({"neon", "dotprod", "i8mm", "bf16"});

struct Architecture {
  const llvm::Target& target;
  /// The CPU without extensions.
  const char* baseline;
  std::span<const char* const> extensions;
  const char* cpu_hint;
};

const llvm::Target& registered_target(const std::string& triple) {
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) bug("LLVM has no target for {}: {}", triple, error);
  return *target;
}

Architecture architecture_of(const std::string& triple) {
  const llvm::Triple parsed(triple);
  // Artifacts need glibc, and 64-bit pointers.
  const bool gnu = parsed.getEnvironment() == llvm::Triple::GNU || !parsed.hasEnvironment();
  if (parsed.getArchName() == "wasm32" && parsed.getOS() == llvm::Triple::UnknownOS)
    return {registered_target(triple), "mvp", {}, "use simd128 or relaxed-simd; by default a module has code for both"};
  if (((parsed.isOSLinux() && gnu) || parsed.isWindowsMSVCEnvironment()) && parsed.getArchName() == "x86_64") {
    return {registered_target(triple), "x86-64", x86_extensions,
            "use native, x86-64, x86-64-v2, x86-64-v3, x86-64-v4, or one of LLVM's names such as znver4"};
  }
  if (parsed.isOSLinux() && gnu && parsed.getArchName() == "aarch64") {
    return {registered_target(triple), "generic", arm_extensions,
            "use generic, or one of LLVM's names such as neoverse-n1 or cortex-a76"};
  }
  throw UsageError(fmt::format("the target {} is not supported", quote(triple)),
                   "use x86_64-linux-gnu, aarch64-linux-gnu, x86_64-windows or wasm32");
}

/// One DLL serves the programs of all compilers for Windows.
std::string canonical_triple(const std::string& given) {
  const llvm::Triple parsed(llvm::Triple::normalize(given));
  const bool is_windows = parsed.isWindowsMSVCEnvironment() || parsed.isWindowsGNUEnvironment();
  if (is_windows && parsed.getArchName() == "x86_64") return "x86_64-pc-windows-msvc";
  return given == "wasm32" ? "wasm32-unknown-unknown" : parsed.str();
}

Machine describe_engine(const std::string& triple, const std::string& cpu, const Architecture& architecture) {
  if (cpu == wasm_relaxed_simd) return {triple, cpu, {wasm_simd, wasm_relaxed_simd}};
  if (cpu == wasm_simd || cpu == "native" || cpu == "generic") return {triple, wasm_simd, {wasm_simd}};
  throw UsageError(fmt::format("the CPU {} is not known for wasm32", quote(cpu)), architecture.cpu_hint);
}

}  // namespace

ObjectFormat object_format_of(const std::string& triple) {
  const llvm::Triple parsed(llvm::Triple::normalize(triple));
  return parsed.isWasm() ? ObjectFormat::wasm : parsed.isOSWindows() ? ObjectFormat::coff : ObjectFormat::elf;
}

Machine describe_machine(const std::string& triple, const std::string& cpu) {
  const auto lock = lock_llvm_for_reading();
  const llvm::Triple host(llvm::sys::getProcessTriple());
  Machine machine{canonical_triple(triple.empty() ? host.str() : triple), cpu};
  const Architecture architecture = architecture_of(machine.triple);
  if (object_format_of(machine.triple) == ObjectFormat::wasm) return describe_engine(machine.triple, cpu, architecture);
  const bool native = cpu == "native" && llvm::Triple(machine.triple).getArch() == host.getArch();
  if (cpu == "native") machine.cpu = native ? llvm::sys::getHostCPUName().str() : architecture.baseline;
  const auto subtarget = [&](const std::string& name) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(architecture.target.createMCSubtargetInfo(machine.triple, name, ""));
  };
  if (!subtarget(architecture.baseline)->isCPUStringValid(machine.cpu))
    throw UsageError(fmt::format("the CPU {} is not known", quote(cpu)), architecture.cpu_hint);
  const auto named = subtarget(machine.cpu);
  // A virtual machine may hide extensions that its CPU's name implies. On Arm, LLVM reports only a few of them.
  const llvm::StringMap<bool> reported = native ? llvm::sys::getHostCPUFeatures() : llvm::StringMap<bool>();
  for (const std::string extension : architecture.extensions) {
    if (reported.contains(extension) ? reported.lookup(extension) : named->checkFeatures("+" + extension))
      machine.features.push_back(extension);
  }
  return machine;
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const Machine& machine) {
  std::string features = join(machine.features, ",", [](const std::string& name) { return "+" + name; });
  if (features.find("avx512f") != std::string::npos) features += ",+evex512";
  // Otherwise LLVM splits vpdpwssd in two to shorten a chain, though a tile has enough of those.
  if (features.find("vnni") != std::string::npos) features += ",+fast-dpwssd";
  const bool is_wasm = object_format_of(machine.triple) == ObjectFormat::wasm;
  // Every engine with SIMD has these.
  if (is_wasm) features += ",+bulk-memory,+mutable-globals,+nontrapping-fptoint,+sign-ext";
  llvm::TargetOptions options;
  options.FunctionSections = true;
  const Architecture architecture = architecture_of(machine.triple);
  return std::unique_ptr<llvm::TargetMachine>(architecture.target.createTargetMachine(
      machine.triple, architecture.baseline, features, options, is_wasm ? llvm::Reloc::Static : llvm::Reloc::PIC_,
      std::nullopt, llvm::CodeGenOptLevel::Default));
}

}  // namespace onnxc::backends
