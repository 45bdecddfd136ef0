# Builds ONNX's C++ sources as one static library. ONNX's own CMake files are not in its wheel, and need a newer
# CMake than Debian 12 has.
cmake_minimum_required(VERSION 3.25)
project(onnx_from_wheel CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Protobuf REQUIRED)

set(generated "${CMAKE_BINARY_DIR}/generated")
set(messages onnx-ml onnx-operators-ml onnx-data)
foreach(name IN LISTS messages)
  # The lite runtime cannot read the text and JSON forms of a model.
  file(READ "${ONNX_SOURCE}/onnx/${name}.proto" text)
  string(REPLACE "option optimize_for = LITE_RUNTIME;" "" text "${text}")
  file(WRITE "${generated}/onnx/${name}.proto" "${text}")
  list(APPEND protos "${generated}/onnx/${name}.proto")
  list(APPEND sources "${generated}/onnx/${name}.pb.cc")
endforeach()
execute_process(COMMAND "${Protobuf_PROTOC_EXECUTABLE}" -I "${generated}" --cpp_out "${generated}" ${protos}
                COMMAND_ERROR_IS_FATAL ANY)

file(GLOB_RECURSE written "${ONNX_SOURCE}/onnx/*.cc")
list(FILTER written EXCLUDE REGEX "/onnx/(test|version_converter)/|cpp2py_export|ir_pb_converter")

add_library(onnx STATIC ${sources} ${written})
target_include_directories(onnx PRIVATE "${ONNX_SOURCE}" "${generated}")
target_compile_definitions(onnx PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx __ONNX_NO_DOC_STRINGS NDEBUG)
target_compile_options(onnx PRIVATE -w -ffunction-sections -fdata-sections)
target_link_libraries(onnx PRIVATE protobuf::libprotobuf)
# Only the message classes are hot. The schemas run once and take four times as long to build when optimized.
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2)

install(TARGETS onnx ARCHIVE DESTINATION lib)
install(DIRECTORY "${ONNX_SOURCE}/onnx" "${generated}/onnx" DESTINATION include FILES_MATCHING PATTERN "*.h")
