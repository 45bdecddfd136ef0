onnxc_library(symbolic PUBLIC onnxc_support)
