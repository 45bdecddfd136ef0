onnxc_tests(symbolic onnxc_symbolic rapidcheck)
