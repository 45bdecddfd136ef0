onnxc_tests(plan onnxc_plan)
