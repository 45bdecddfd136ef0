onnxc_tests(frontend onnxc_frontend)
