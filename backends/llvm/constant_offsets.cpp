#include "backends/llvm/constant_offsets.h"

#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/Local.h>

#include <algorithm>
#include <vector>

namespace onnxc::backends {
namespace {

struct Access {
  llvm::Instruction* instruction;
  /// In bytes, from the first of its group.
  int64_t distance;
};

struct Group {
  const llvm::SCEV* first_address;
  std::vector<Access> accesses;
};

std::vector<Group> find_groups(llvm::Function& function) {
  const llvm::TargetLibraryInfoImpl library_facts{llvm::Triple(function.getParent()->getTargetTriple())};
  llvm::TargetLibraryInfo library(library_facts);
  llvm::AssumptionCache assumptions(function);
  llvm::DominatorTree dominators(function);
  llvm::LoopInfo loops(dominators);
  llvm::ScalarEvolution evolution(function, library, assumptions, dominators, loops);
  std::vector<Group> groups;
  for (llvm::BasicBlock& block : function) {
    const size_t first_of_block = groups.size();
    for (llvm::Instruction& instruction : block) {
      llvm::Value* pointer = llvm::getLoadStorePointerOperand(&instruction);
      if (pointer == nullptr) continue;
      const llvm::SCEV* address = evolution.getSCEV(pointer);
      const auto joins = [&](Group& group) {
        const auto* distance = llvm::dyn_cast<llvm::SCEVConstant>(evolution.getMinusSCEV(address, group.first_address));
        if (distance != nullptr) group.accesses.push_back({&instruction, distance->getAPInt().getSExtValue()});
        return distance != nullptr;
      };
      auto group = groups.begin() + static_cast<ptrdiff_t>(first_of_block);
      while (group != groups.end() && !joins(*group)) ++group;
      if (group == groups.end()) groups.push_back({address, {{&instruction, 0}}});
    }
  }
  return groups;
}

}  // namespace

void use_constant_offsets(llvm::Function& function) {
  llvm::SmallVector<llvm::WeakTrackingVH> replaced;
  for (const Group& group : find_groups(function)) {
    if (group.accesses.size() == 1) continue;
    // The base is an address that the block accesses too, so adding to it cannot wrap.
    const int64_t least = std::ranges::min(group.accesses, {}, &Access::distance).distance;
    llvm::IRBuilder<> builder(group.accesses.front().instruction);
    llvm::Value* first = llvm::getLoadStorePointerOperand(group.accesses.front().instruction);
    llvm::Value* base = builder.CreateFreeze(least == 0 ? first : builder.CreatePtrAdd(first, builder.getInt32(least)));
    for (const auto& [instruction, distance] : group.accesses) {
      builder.SetInsertPoint(instruction);
      const unsigned operand = llvm::isa<llvm::StoreInst>(instruction) ? 1 : 0;
      replaced.emplace_back(instruction->getOperand(operand));
      instruction->setOperand(operand, builder.CreateInBoundsPtrAdd(base, builder.getInt32(distance - least)));
    }
  }
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced);
}

}  // namespace onnxc::backends
