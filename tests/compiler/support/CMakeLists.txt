onnxc_tests(support onnxc_support)
