onnxc_library(backend_test_common PUBLIC onnxc_artifact $<TARGET_NAME_IF_EXISTS:onnxc_cpu>)
