onnxc_library(cpu RECURSE PUBLIC onnxc_passes onnxc_kernel PRIVATE onnxc_llvm)
