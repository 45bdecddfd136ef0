onnxc_library(passes RECURSE PUBLIC onnxc_ir PRIVATE onnxc_interpreter)
