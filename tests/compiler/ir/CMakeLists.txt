onnxc_tests(ir onnxc_test_common)
