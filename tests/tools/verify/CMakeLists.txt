onnxc_tests(verify onnxc_verify)
