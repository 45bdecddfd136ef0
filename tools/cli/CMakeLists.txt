find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(onnx-compile ${sources})
target_link_libraries(onnx-compile PRIVATE onnxc_batch onnxc_profile onnxc_provider onnxc_verify CLI11::CLI11
                      nlohmann_json::nlohmann_json)
# As headers only, because Debian has no static spdlog for the portable program.
target_link_libraries(onnx-compile PRIVATE spdlog::spdlog_header_only)
onnxc_use_precompiled(onnx-compile onnxc_standard_headers)
