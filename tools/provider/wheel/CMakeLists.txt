# The wheel onnxruntime-ep-onnx-compile: `pip wheel tools/provider/wheel` builds only the plug-in.
cmake_minimum_required(VERSION 3.25)
include(../../../cmake/Prerequisites.cmake)
project(onnxruntime-ep-onnx-compile VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
add_subdirectory(../plugin plugin)

install(TARGETS onnxruntime_ep_onnx_compile DESTINATION onnxruntime_ep_onnx_compile)
install(DIRECTORY ../../python/onnxruntime_ep_onnx_compile DESTINATION . PATTERN __pycache__ EXCLUDE)
# The notices of the libraries inside it, as the system's packages have them.
foreach(package libfmt-dev nlohmann-json3-dev libxxhash-dev libstdc++6)
  file(REAL_PATH "/usr/share/doc/${package}/copyright" notice)
  install(FILES "${notice}" DESTINATION "${SKBUILD_METADATA_DIR}/licenses" RENAME "${package}.txt" OPTIONAL)
endforeach()
