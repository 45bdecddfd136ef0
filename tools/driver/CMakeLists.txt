find_package(yaml-cpp REQUIRED)

onnxc_library(driver RECURSE
  PUBLIC onnxc_package onnxc_frontend onnxc_passes
  PRIVATE onnxc_cpu onnxc_gpu nlohmann_json::nlohmann_json yaml-cpp)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS ONNXC_VERSION="${PROJECT_VERSION}")
