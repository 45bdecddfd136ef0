onnxc_library(frontend RECURSE PUBLIC onnxc_interpreter PRIVATE onnxc_onnx nlohmann_json::nlohmann_json)
