onnxc_library(profile PUBLIC onnxc_tensor_io PRIVATE nlohmann_json::nlohmann_json)
