#include "backends/llvm/llvm_state.h"

#include <llvm/Support/CommandLine.h>
#include <llvm/Support/CrashRecoveryContext.h>
#include <llvm/Support/TargetSelect.h>

#include <array>
#include <csignal>

namespace onnxc::backends {
namespace {

/// Without crash recovery, a fatal error in LLD ends the process in silence. Turning it on also takes over the signals
/// of crashes, which belong to the host: a Java VM lives on SIGSEGV. Errors are recovered from without them.
void recover_from_fatal_errors() {
  constexpr std::array taken{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
  std::array<struct sigaction, taken.size()> handlers{};
  for (size_t k = 0; k < taken.size(); ++k) ::sigaction(taken[k], nullptr, &handlers[k]);
  llvm::CrashRecoveryContext::Enable();
  for (size_t k = 0; k < taken.size(); ++k) ::sigaction(taken[k], &handlers[k], nullptr);
}

struct LlvmState {
  LlvmState() {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeWebAssemblyTargetInfo();
    LLVMInitializeWebAssemblyTarget();
    LLVMInitializeWebAssemblyTargetMC();
    LLVMInitializeWebAssemblyAsmPrinter();
    // On AArch64, LLVM would pair up the loads of a microkernel's steps, and spill its sums to make room for them.
    // This sets the default, as each link resets all options to theirs.
    if (llvm::cl::Option* clustering = llvm::cl::getRegisteredOptions().lookup("misched-cluster"))
      static_cast<llvm::cl::opt<bool>*>(clustering)->setInitialValue(false);
    recover_from_fatal_errors();
  }

  std::shared_mutex globals;
  /// Held while waiting for `globals`, which by itself lets a stream of readers keep a writer out for ever.
  std::mutex turnstile;
};

LlvmState& llvm_state() {
  static LlvmState state;
  return state;
}

}  // namespace

std::shared_lock<std::shared_mutex> lock_llvm_for_reading() {
  const std::lock_guard waiting(llvm_state().turnstile);
  return std::shared_lock(llvm_state().globals);
}

std::unique_lock<std::shared_mutex> lock_llvm_for_writing() {
  const std::lock_guard waiting(llvm_state().turnstile);
  return std::unique_lock(llvm_state().globals);
}

}  // namespace onnxc::backends
