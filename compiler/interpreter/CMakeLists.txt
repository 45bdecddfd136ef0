onnxc_library(interpreter PUBLIC onnxc_ir)
