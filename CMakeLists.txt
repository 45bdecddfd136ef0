cmake_minimum_required(VERSION 3.25)
include(cmake/Prerequisites.cmake)
project(onnx-compile VERSION 0.1.0 LANGUAGES C CXX)

option(ONNXC_BUILD_TESTS "Build the tests" ON)
option(ONNXC_PRECOMPILE_HEADERS "Precompile the standard library's headers; needs Clang" OFF)
option(ONNXC_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/bin")

add_library(onnxc_options INTERFACE)
target_include_directories(onnxc_options INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>"
                           $<INSTALL_INTERFACE:include/onnx_compile>)
target_compile_features(onnxc_options INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
# Folded constants must round as the generated code does, so the host compiler may not fuse multiplies and adds.
set(flags -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off $<$<BOOL:${ONNXC_WARNINGS_AS_ERRORS}>:-Werror>)
target_compile_options(onnxc_options INTERFACE "$<BUILD_INTERFACE:${flags}>")

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
include(cmake/Onnx.cmake)
include(cmake/Targets.cmake)
onnxc_precompile(onnxc_standard_headers)

add_subdirectory(compiler)
add_subdirectory(passes)
add_subdirectory(backends)
add_subdirectory(tools)
include(cmake/Install.cmake)

if(ONNXC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
