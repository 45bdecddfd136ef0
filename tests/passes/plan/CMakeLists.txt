onnxc_tests(plan onnxc_passes)
