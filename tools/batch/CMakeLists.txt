onnxc_library(batch PUBLIC onnxc_driver PRIVATE onnxc_verify nlohmann_json::nlohmann_json)
