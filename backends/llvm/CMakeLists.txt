find_package(LLVM 19.1 CONFIG REQUIRED HINTS /usr/lib/llvm-19)
find_package(LLD CONFIG REQUIRED HINTS "${LLVM_INSTALL_PREFIX}")

onnxc_library(llvm PUBLIC onnxc_kernel PRIVATE lldCOFF lldELF lldWasm lldCommon LLVM)
target_include_directories(onnxc_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${LLD_INCLUDE_DIRS})
