onnxc_library(verify PUBLIC onnxc_tensor_io)
