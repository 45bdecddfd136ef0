onnxc_tests(placement onnxc_gpu)
