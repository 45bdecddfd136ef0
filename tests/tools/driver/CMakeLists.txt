onnxc_tests(driver onnxc_driver onnxc_llvm)
