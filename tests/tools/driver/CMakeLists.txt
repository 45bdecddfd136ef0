onnxc_tests(driver onnxc_driver)
