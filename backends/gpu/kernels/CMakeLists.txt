onnxc_library(gpu_kernels PUBLIC onnxc_passes PRIVATE onnxc_kernel)
