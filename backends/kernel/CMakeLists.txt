onnxc_library(kernel PUBLIC onnxc_ir)
