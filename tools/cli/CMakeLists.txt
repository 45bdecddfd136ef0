find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(onnx-compile ${sources})
target_link_libraries(onnx-compile PRIVATE onnxc_driver CLI11::CLI11)
onnxc_use_precompiled(onnx-compile onnxc_standard_headers)
