# libzip's own CMake package insists on its command-line tools, which Debian ships apart.
find_path(ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)
find_package(yaml-cpp REQUIRED)

onnxc_library(driver RECURSE
  PUBLIC onnxc_artifact onnxc_frontend onnxc_passes
  PRIVATE onnxc_cpu nlohmann_json::nlohmann_json yaml-cpp "${ZIP_LIBRARY}")
target_include_directories(onnxc_driver SYSTEM PRIVATE "${ZIP_INCLUDE_DIR}")
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS ONNXC_VERSION="${PROJECT_VERSION}")
