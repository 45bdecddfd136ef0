#include "backends/llvm/machine_code.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Pass.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include "backends/llvm/constant_data.h"
#include "backends/llvm/constant_offsets.h"
#include "backends/llvm/emitter.h"
#include "backends/llvm/llvm_state.h"
#include "backends/llvm/machine.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

void set_attributes(llvm::Function& function, const Machine& machine) {
  if (object_format_of(machine.triple) == ObjectFormat::wasm) return;
  // LLVM's generic Arm core runs in order, and scheduling for it takes more registers than a microkernel has to spare.
  const bool any_arm = machine.cpu == "generic" && machine.triple.starts_with("aarch64");
  function.addFnAttr("tune-cpu", any_arm ? "neoverse-n1" : machine.cpu);
  // Without these, LLVM splits 512-bit vectors on CPUs that it thinks prefer narrower ones.
  function.addFnAttr("prefer-vector-width", "512");
  function.addFnAttr("min-legal-vector-width", "512");
  function.setUWTableKind(llvm::UWTableKind::Default);
}

struct ConstantOffsetsPass final : llvm::FunctionPass {
  ConstantOffsetsPass() : FunctionPass(id) {}
  bool runOnFunction(llvm::Function& function) override {
    use_constant_offsets(function);
    return true;
  }
  /// LLVM tells passes apart by its address.
  static inline char id = 0;
};

/// The generators unroll and vectorize, so only the cleaning up is left.
void add_optimizations(llvm::legacy::PassManager& passes) {
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createLICMPass());
  passes.add(llvm::createCFGSimplificationPass());
}

/// Has `fill` add to an empty module, and compiles that.
template <class Fill>
std::string compile_module(const Machine& machine, CodeForm form, const Fill& fill) {
  const auto lock = lock_llvm_for_reading();
  const std::unique_ptr<llvm::TargetMachine> target = make_target_machine(machine);
  llvm::LLVMContext context;
  llvm::Module module("kernels", context);
  module.setTargetTriple(machine.triple);
  module.setDataLayout(target->createDataLayout());
  fill(module);

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (llvm::verifyModule(module, &stream)) bug("the generated code is not valid: {}", output.c_str());
  llvm::legacy::PassManager passes;
  passes.add(new llvm::TargetLibraryInfoWrapperPass(target->getTargetTriple()));
  passes.add(llvm::createTargetTransformInfoWrapperPass(target->getTargetIRAnalysis()));
  add_optimizations(passes);
  if (object_format_of(machine.triple) == ObjectFormat::wasm) passes.add(new ConstantOffsetsPass);
  const auto file_type =
      form == CodeForm::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
  if (form != CodeForm::llvm_ir && target->addPassesToEmitFile(passes, stream, nullptr, file_type)) {
    bug("LLVM cannot generate code for {}", machine.triple);
  }
  passes.run(module);
  if (form == CodeForm::llvm_ir) module.print(stream, nullptr);
  return output.str().str();
}

/// The data is a packed struct, in which runs of bytes and pointers take turns.
void add_data(llvm::Module& module, std::string_view bytes, std::span<const DataPointer> pointers,
              const std::string& symbol) {
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Type* address = builder.getPtrTy();
  // WebAssembly's linker checks the type of a function. The only other symbol, that of the weights, is not used there.
  auto* kernel = llvm::FunctionType::get(
      builder.getInt32Ty(), {address, address, builder.getInt64Ty(), builder.getInt64Ty(), address}, false);
  std::vector<llvm::Constant*> parts;
  size_t done = 0;
  const auto add_bytes_before = [&](size_t end) {
    parts.push_back(llvm::ConstantDataArray::getString(module.getContext(), bytes.substr(done, end - done), false));
  };
  for (const DataPointer& pointer : pointers) {
    add_bytes_before(pointer.place);
    parts.push_back(llvm::Constant::getNullValue(address));
    done = pointer.place + module.getDataLayout().getPointerSize();
  }
  add_bytes_before(bytes.size());
  auto* type = llvm::ConstantStruct::getTypeForElements(parts, /*Packed=*/true);
  auto* data = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(symbol, type));
  for (size_t k = 0; k < pointers.size(); ++k) {
    const DataPointer& pointer = pointers[k];
    parts[2 * k + 1] = llvm::cast<llvm::Constant>(
        pointer.symbol.empty() ? builder.CreateConstGEP1_64(builder.getInt8Ty(), data, pointer.target)
                               : module.getOrInsertFunction(pointer.symbol, kernel).getCallee());
  }
  data->setInitializer(llvm::ConstantStruct::get(type, parts));
  data->setConstant(true);
  data->setAlignment(llvm::Align(data_alignment));
}

}  // namespace

std::string compile_routines(std::span<const kernel::Routine> routines, const Machine& machine,
                             const std::string& symbol_prefix, CodeForm form) {
  return compile_module(machine, form, [&](llvm::Module& module) {
    for (const kernel::Routine& routine : routines)
      set_attributes(emit_routine(module, routine, symbol_prefix, machine), machine);
  });
}

std::string compile_data(std::string_view bytes, std::span<const DataPointer> pointers, const Machine& machine,
                         const std::string& symbol) {
  return compile_module(machine, CodeForm::object,
                        [&](llvm::Module& module) { add_data(module, bytes, pointers, symbol); });
}

}  // namespace onnxc::backends
