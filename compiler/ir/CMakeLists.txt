onnxc_library(ir PUBLIC onnxc_symbolic)
