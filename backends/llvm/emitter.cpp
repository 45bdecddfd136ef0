#include "backends/llvm/emitter.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsWebAssembly.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/llvm/object_format.h"

namespace onnxc::backends {
namespace {

using kernel::Base;
using kernel::Instruction;
using kernel::Op;
using llvm::CmpInst;
namespace Intrinsic = llvm::Intrinsic;

std::vector<llvm::Type*> types_of(const std::vector<llvm::Value*>& values) {
  std::vector<llvm::Type*> types;
  for (const llvm::Value* value : values) types.push_back(value->getType());
  return types;
}

class Emitter {
 public:
  Emitter(llvm::Module& module, const std::string& prefix, const Machine& machine)
      : module_(module),
        prefix_(prefix),
        is_wasm_(object_format_of(machine.triple) == ObjectFormat::wasm),
        has_relaxed_simd_(std::ranges::count(machine.features, wasm_relaxed_simd) > 0),
        builder_(module.getContext()) {}

  llvm::Function& emit(const kernel::Routine& routine) {
    std::vector<llvm::Type*> parameters;
    for (const kernel::Type type : routine.parameters) parameters.push_back(type_of(type));
    function_ = declare(prefix_ + routine.name, type_of(routine.result), parameters);
    function_->setVisibility(llvm::GlobalValue::HiddenVisibility);
    values_.resize(routine.value_count);
    for (llvm::Argument& argument : function_->args()) values_[argument.getArgNo()] = &argument;
    builder_.SetInsertPoint(new_block());
    emit(routine.body);
    builder_.CreateUnreachable();
    return *function_;
  }

 private:
  llvm::Type* type_of(kernel::Type type) {
    llvm::Type* scalar = nullptr;
    switch (type.base) {
      case Base::none:
        return builder_.getVoidTy();
      case Base::pointer:
        return builder_.getPtrTy();
      case Base::f32:
        scalar = builder_.getFloatTy();
        break;
      case Base::f64:
        scalar = builder_.getDoubleTy();
        break;
      default:
        scalar = builder_.getIntNTy(type.base == Base::i1 ? 1 : 8 * bytes_of(type.base));
    }
    return type.lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, type.lanes);
  }

  llvm::Function* declare(const std::string& name, llvm::Type* result, llvm::ArrayRef<llvm::Type*> parameters) {
    auto* function = llvm::cast<llvm::Function>(
        module_.getOrInsertFunction(name, llvm::FunctionType::get(result, parameters, false)).getCallee());
    function->setDoesNotThrow();
    return function;
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(module_.getContext(), "", function_); }

  void emit(const kernel::Block& block) {
    for (const Instruction& instruction : block) values_[instruction.result] = emit(instruction);
  }

  /// Emits `block` in `start`, and then jumps to `next`.
  void emit_between(llvm::BasicBlock* start, const kernel::Block& block, llvm::BasicBlock* next) {
    builder_.SetInsertPoint(start);
    emit(block);
    builder_.CreateBr(next);
  }

  llvm::Value* emit(const Instruction& instruction) {
    if (!instruction.blocks.empty()) {
      emit_control(instruction);
      return nullptr;
    }
    std::vector<llvm::Value*> operands;
    for (const int32_t operand : instruction.operands) operands.push_back(values_[operand]);
    if (instruction.op >= Op::offset) return emit_effect(instruction, operands);
    if (instruction.op >= Op::add && instruction.op <= Op::less_equal_unsigned)
      return emit_arithmetic(instruction.op, operands);
    return emit_value(instruction, operands);
  }

  void emit_control(const Instruction& instruction) {
    const auto operand = [&](size_t k) { return values_[instruction.operands[k]]; };
    llvm::BasicBlock* before = builder_.GetInsertBlock();
    llvm::BasicBlock* first = new_block();
    llvm::BasicBlock* second = new_block();
    llvm::BasicBlock* after = new_block();
    if (instruction.op == Op::branch) {
      builder_.CreateCondBr(operand(0), first, second);
      emit_between(first, instruction.blocks[0], after);
      emit_between(second, instruction.blocks[1], after);
    } else if (instruction.op == Op::repeat) {
      builder_.CreateBr(first);
      builder_.SetInsertPoint(first);
      emit(instruction.blocks[0]);
      builder_.CreateCondBr(operand(0), second, after);
      emit_between(second, instruction.blocks[1], first);
    } else {
      builder_.CreateCondBr(builder_.CreateICmpSLT(operand(0), operand(1)), first, after);
      builder_.SetInsertPoint(first);
      llvm::PHINode* counter = builder_.CreatePHI(builder_.getInt64Ty(), 2);
      values_[instruction.result] = counter;
      emit_between(first, instruction.blocks[0], second);
      builder_.SetInsertPoint(second);
      llvm::Value* next = builder_.CreateNSWAdd(counter, operand(2));
      builder_.CreateCondBr(builder_.CreateICmpSLT(next, operand(1)), first, after);
      counter->addIncoming(operand(0), before);
      counter->addIncoming(next, second);
    }
    builder_.SetInsertPoint(after);
  }

  llvm::Value* emit_arithmetic(Op op, const std::vector<llvm::Value*>& operands) {
    using Code = llvm::Instruction;
    llvm::Value* a = operands.front();
    llvm::Value* b = operands.back();
    const bool real = a->getType()->isFPOrFPVectorTy();
    const auto binary = [&](Code::BinaryOps code) { return builder_.CreateBinOp(code, a, b); };
    const auto compare = [&](CmpInst::Predicate predicate) { return builder_.CreateCmp(predicate, a, b); };
    const auto intrinsic = [&](Intrinsic::ID id) { return builder_.CreateIntrinsic(id, {a->getType()}, operands); };
    // clang-format off
    switch (op) {
      case Op::add: return binary(real ? Code::FAdd : Code::Add);
      case Op::sub: return binary(real ? Code::FSub : Code::Sub);
      case Op::mul: return binary(real ? Code::FMul : Code::Mul);
      case Op::div: return binary(real ? Code::FDiv : Code::SDiv);
      case Op::rem: return binary(Code::SRem);
      case Op::div_unsigned: return binary(Code::UDiv);
      case Op::rem_unsigned: return binary(Code::URem);
      case Op::mul_add: return emit_mul_add(operands);
      case Op::neg: return builder_.CreateFNeg(a);
      case Op::abs: return real ? intrinsic(Intrinsic::fabs)
                                : builder_.CreateBinaryIntrinsic(Intrinsic::abs, a, builder_.getFalse());
      case Op::sqrt: return intrinsic(Intrinsic::sqrt);
      case Op::floor: return intrinsic(Intrinsic::floor);
      case Op::ceil: return intrinsic(Intrinsic::ceil);
      case Op::round: return intrinsic(Intrinsic::nearbyint);
      case Op::bit_and: return binary(Code::And);
      case Op::bit_or: return binary(Code::Or);
      case Op::bit_xor: return binary(Code::Xor);
      case Op::shift_left: return binary(Code::Shl);
      case Op::shift_right: return binary(Code::AShr);
      case Op::shift_right_unsigned: return binary(Code::LShr);
      case Op::equal: return compare(real ? CmpInst::FCMP_OEQ : CmpInst::ICMP_EQ);
      case Op::not_equal: return compare(real ? CmpInst::FCMP_UNE : CmpInst::ICMP_NE);
      case Op::less: return compare(real ? CmpInst::FCMP_OLT : CmpInst::ICMP_SLT);
      case Op::less_equal: return compare(real ? CmpInst::FCMP_OLE : CmpInst::ICMP_SLE);
      case Op::less_unsigned: return compare(CmpInst::ICMP_ULT);
      default: return compare(CmpInst::ICMP_ULE);
    }
    // clang-format on
  }

  llvm::Value* emit_mul_add(const std::vector<llvm::Value*>& operands) {
    llvm::Type* type = operands.front()->getType();
    // LLVM never chooses a relaxed instruction by itself.
    const bool relaxed = has_relaxed_simd_ && type->isVectorTy() && type->getPrimitiveSizeInBits() == 128;
    return builder_.CreateIntrinsic(
        relaxed ? Intrinsic::ID{Intrinsic::wasm_relaxed_madd} : Intrinsic::ID{Intrinsic::fmuladd}, {type}, operands);
  }

  llvm::Value* emit_value(const Instruction& instruction, const std::vector<llvm::Value*>& operands) {
    llvm::Type* type = type_of(instruction.type);
    const auto lanes = static_cast<unsigned>(instruction.type.lanes);
    switch (instruction.op) {
      case Op::constant:
        if (is_real(instruction.type.base))
          return llvm::ConstantFP::get(type, std::bit_cast<double>(instruction.immediate));
        return llvm::ConstantInt::get(type, llvm::APInt(64, instruction.immediate).trunc(type->getScalarSizeInBits()));
      case Op::iota:
        return builder_.CreateStepVector(type);
      case Op::splat:
        return builder_.CreateVectorSplat(lanes, operands[0]);
      case Op::select:
        return builder_.CreateSelect(operands[0], operands[1], operands[2]);
      case Op::bitcast:
        return builder_.CreateBitCast(operands[0], type);
      case Op::widen_half:
        return builder_.CreateFPExt(builder_.CreateBitCast(operands[0], type->getWithNewType(builder_.getHalfTy())),
                                    type);
      case Op::opaque:
        return emit_opaque(operands[0]);
      case Op::extract: {
        if (lanes == 1) return builder_.CreateExtractElement(operands[0], instruction.immediate);
        std::vector<int> picked(lanes);
        std::iota(picked.begin(), picked.end(), instruction.immediate);
        return builder_.CreateShuffleVector(operands[0], picked);
      }
      case Op::interleave: {
        std::vector<int> picked;
        for (unsigned lane = 0; lane < lanes; ++lane)
          picked.push_back(instruction.immediate + lane / 2 + lane % 2 * lanes);
        return builder_.CreateShuffleVector(operands[0], operands[1], picked);
      }
      case Op::shuffle:
        return builder_.CreateShuffleVector(operands[0], operands[1], instruction.picks);
      case Op::join: {
        llvm::Value* vector = llvm::PoisonValue::get(type);
        for (unsigned lane = 0; lane < lanes; ++lane)
          vector = builder_.CreateInsertElement(vector, operands[lane], lane);
        return vector;
      }
      case Op::permute:
        return call_intrinsic(lanes == 8 ? "llvm.x86.avx2.permps" : "llvm.x86.avx512.permvar.sf.512", type, operands);
      case Op::any:
        return builder_.CreateOrReduce(operands[0]);
      default:
        return emit_conversion(operands[0], type, instruction.op == Op::convert);
    }
  }

  llvm::Value* call_intrinsic(const std::string& name, llvm::Type* result, std::vector<llvm::Value*> operands) {
    // The kernel IR holds a bfloat16 in an i16.
    for (llvm::Value*& operand : operands) {
      if (name.find("bf16") != std::string::npos && operand->getType()->isIntOrIntVectorTy(16))
        operand = builder_.CreateBitCast(operand, operand->getType()->getWithNewType(builder_.getBFloatTy()));
    }
    return builder_.CreateCall(declare(name, result, types_of(operands)), operands);
  }

  /// An empty statement that claims to change the value.
  llvm::Value* emit_opaque(llvm::Value* value) {
    // The rewrites that this prevents are those of native targets.
    if (is_wasm_) return value;
    auto* type = llvm::FunctionType::get(value->getType(), {value->getType()}, false);
    const char* in_register = module_.getTargetTriple().starts_with("aarch64") ? "=w,0" : "=v,0";
    llvm::CallInst* hidden = builder_.CreateCall(llvm::InlineAsm::get(type, "", in_register, true), {value});
    hidden->setDoesNotAccessMemory();
    return hidden;
  }

  llvm::Value* emit_conversion(llvm::Value* value, llvm::Type* type, bool is_signed) {
    llvm::Value* result =
        builder_.CreateCast(llvm::CastInst::getCastOpcode(value, is_signed, type, is_signed), value, type);
    // Out of range, LLVM's result is poison, which would let it drop a later bounds check.
    return value->getType()->isFPOrFPVectorTy() && type->isIntOrIntVectorTy() ? builder_.CreateFreeze(result) : result;
  }

  [[nodiscard]] unsigned pointer_bytes() const { return module_.getDataLayout().getPointerSize(); }

  [[nodiscard]] llvm::Align alignment_of(llvm::Type* type) const {
    return llvm::Align(type->isPointerTy() ? pointer_bytes() : type->getScalarSizeInBits() / 8);
  }

  llvm::Value* emit_effect(const Instruction& instruction, const std::vector<llvm::Value*>& operands) {
    llvm::Type* type = type_of(instruction.type);
    const auto optional = [&](size_t k) { return k < operands.size() ? operands[k] : nullptr; };
    switch (instruction.op) {
      case Op::offset: {
        const int64_t bytes = instruction.immediate != 0 ? instruction.immediate : pointer_bytes();
        return builder_.CreateGEP(builder_.getIntNTy(8 * bytes), operands[0], operands[1]);
      }
      case Op::load:
        return emit_load(type, operands[0], optional(1), instruction.immediate != 0);
      case Op::store: {
        const llvm::Align alignment = alignment_of(operands[1]->getType());
        if (operands.size() == 3) return builder_.CreateMaskedStore(operands[1], operands[0], alignment, operands[2]);
        return builder_.CreateAlignedStore(operands[1], operands[0], alignment);
      }
      case Op::gather:
        return builder_.CreateMaskedGather(type, builder_.CreateGEP(type->getScalarType(), operands[0], operands[1]),
                                           alignment_of(type), optional(2), llvm::Constant::getNullValue(type));
      case Op::prefetch:
        // To read, into the second-level cache, as data.
        return builder_.CreateIntrinsic(
            Intrinsic::prefetch, {operands[0]->getType()},
            {operands[0], builder_.getInt32(0), builder_.getInt32(2), builder_.getInt32(1)});
      case Op::copy:
        return builder_.CreateMemCpy(operands[0], {}, operands[1], {}, operands[2]);
      case Op::variable:
        return builder_.CreateAlloca(type);
      case Op::read:
        return builder_.CreateLoad(type, operands[0]);
      case Op::write:
        return builder_.CreateStore(operands[1], operands[0]);
      case Op::call_intrinsic:
        return call_intrinsic(instruction.name, type, operands);
      case Op::leave:
        builder_.CreateRet(optional(0));
        builder_.SetInsertPoint(new_block());
        return nullptr;
      default:
        return emit_call(instruction, operands);
    }
  }

  llvm::Value* emit_load(llvm::Type* type, llvm::Value* pointer, llvm::Value* mask, bool invariant) {
    if (mask != nullptr) {
      return builder_.CreateMaskedLoad(type, pointer, alignment_of(type), mask, llvm::Constant::getNullValue(type));
    }
    llvm::LoadInst* load = builder_.CreateAlignedLoad(type, pointer, alignment_of(type));
    if (invariant) load->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(module_.getContext(), {}));
    return load;
  }

  llvm::Value* emit_call(const Instruction& instruction, const std::vector<llvm::Value*>& operands) {
    const bool library = instruction.op == Op::call_library;
    llvm::Function* callee =
        declare((library ? "" : prefix_) + instruction.name, type_of(instruction.type), types_of(operands));
    if (library) {
      // Otherwise LLVM could turn it into a call, such as exp2 or ldexp, that the artifact is not linked against.
      callee->addFnAttr(llvm::Attribute::NoBuiltin);
    } else {
      callee->setVisibility(llvm::GlobalValue::HiddenVisibility);
    }
    return builder_.CreateCall(callee, operands);
  }

  llvm::Module& module_;
  const std::string& prefix_;
  const bool is_wasm_;
  const bool has_relaxed_simd_;
  llvm::IRBuilder<> builder_;
  llvm::Function* function_ = nullptr;
  std::vector<llvm::Value*> values_;
};

}  // namespace

llvm::Function& emit_routine(llvm::Module& module, const kernel::Routine& routine, const std::string& prefix,
                             const Machine& machine) {
  return Emitter(module, prefix, machine).emit(routine);
}

}  // namespace onnxc::backends
