option(ONNXC_BUILD_FUZZERS "Build the libFuzzer targets; needs Clang, and is best used with the sanitize preset" OFF)
if(NOT ONNXC_BUILD_FUZZERS)
  return()
endif()

# onnxc_fuzzer(NAME targets...)
# Makes the program fuzz_NAME from fuzz_NAME.cpp.
function(onnxc_fuzzer name)
  add_executable(fuzz_${name} fuzz_${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE onnxc_options ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

onnxc_fuzzer(model onnxc_frontend)
onnxc_fuzzer(value_file onnxc_frontend)
onnxc_fuzzer(ir onnxc_ir)
# The driver as a whole would bring in LLVM.
onnxc_fuzzer(numpy onnxc_support "${MINIZIP_LIBRARY}")
target_sources(fuzz_numpy PRIVATE "${PROJECT_SOURCE_DIR}/tools/tensor_io/npy.cpp"
                                  "${PROJECT_SOURCE_DIR}/tools/tensor_io/zip_file.cpp")
target_include_directories(fuzz_numpy SYSTEM PRIVATE "${MINIZIP_INCLUDE_DIR}")
