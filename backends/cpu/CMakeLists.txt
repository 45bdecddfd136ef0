onnxc_library(cpu PUBLIC onnxc_passes onnxc_kernel PRIVATE onnxc_llvm)
