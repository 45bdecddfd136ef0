onnxc_library(plan PUBLIC onnxc_ir)
