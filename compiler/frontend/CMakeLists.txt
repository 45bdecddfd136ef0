onnxc_library(frontend RECURSE PUBLIC onnxc_support PRIVATE onnxc_onnx nlohmann_json::nlohmann_json)
