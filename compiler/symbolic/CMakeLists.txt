onnxc_library(symbolic BELOW_IR PUBLIC onnxc_support)
