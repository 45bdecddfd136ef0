#pragma once

namespace llvm {
class Function;
}

namespace onnxc::backends {

/// For WebAssembly, where a load or a store has one address and a constant offset, and their sum does not wrap.
/// LLVM uses the offset only if it knows that, and forgets it when it rewrites a loop, so that each access of an
/// unrolled loop costs an addition. This gives the accesses of a block that lie at constant distances one base, which
/// later passes cannot see through.
void use_constant_offsets(llvm::Function& function);

}  // namespace onnxc::backends
