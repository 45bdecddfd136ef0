#include "backends/llvm/machine_code.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "backends/llvm/emitter.h"
#include "backends/llvm/llvm_state.h"
#include "backends/llvm/machine.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

void set_attributes(llvm::Function& function, const Machine& machine) {
  // LLVM's generic Arm core runs in order, and scheduling for it takes more registers than a microkernel has to spare.
  const bool any_arm = machine.cpu == "generic" && machine.triple.starts_with("aarch64");
  function.addFnAttr("tune-cpu", any_arm ? "neoverse-n1" : machine.cpu);
  // Without these, LLVM splits 512-bit vectors on CPUs that it thinks prefer narrower ones.
  function.addFnAttr("prefer-vector-width", "512");
  function.addFnAttr("min-legal-vector-width", "512");
  function.setUWTableKind(llvm::UWTableKind::Default);
}

/// The generators unroll and vectorize, so only the cleaning up is left.
void add_optimizations(llvm::legacy::PassManager& passes) {
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createLICMPass());
  passes.add(llvm::createCFGSimplificationPass());
}

}  // namespace

std::string compile_routines(std::span<const kernel::Routine> routines, const Machine& machine,
                             const std::string& symbol_prefix, CodeForm form) {
  const auto lock = lock_llvm_for_reading();
  const std::unique_ptr<llvm::TargetMachine> target = make_target_machine(machine);
  llvm::LLVMContext context;
  llvm::Module module("kernels", context);
  module.setTargetTriple(machine.triple);
  module.setDataLayout(target->createDataLayout());
  for (const kernel::Routine& routine : routines) set_attributes(emit_routine(module, routine, symbol_prefix), machine);

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (llvm::verifyModule(module, &stream)) bug("the generated code is not valid: {}", output.c_str());
  llvm::legacy::PassManager passes;
  passes.add(new llvm::TargetLibraryInfoWrapperPass(target->getTargetTriple()));
  passes.add(llvm::createTargetTransformInfoWrapperPass(target->getTargetIRAnalysis()));
  add_optimizations(passes);
  const auto file_type =
      form == CodeForm::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
  if (form != CodeForm::llvm_ir && target->addPassesToEmitFile(passes, stream, nullptr, file_type)) {
    bug("LLVM cannot generate code for {}", machine.triple);
  }
  passes.run(module);
  if (form == CodeForm::llvm_ir) module.print(stream, nullptr);
  return output.str().str();
}

}  // namespace onnxc::backends
