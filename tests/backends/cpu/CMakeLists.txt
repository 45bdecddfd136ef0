onnxc_add_folders()
