onnxc_device_tests(opencl)
