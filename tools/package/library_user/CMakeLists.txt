cmake_minimum_required(VERSION 3.20)
project(library_user CXX)

find_package(onnx_compile REQUIRED COMPONENTS compiler)
add_executable(library_user main.cpp)
target_link_libraries(library_user PRIVATE onnx_compile::compiler)
