onnxc_tests(artifact onnxc_backend_test_common onnxc_interpreter)
target_compile_definitions(
  artifact_tests PRIVATE ONNXC_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" ONNXC_C_COMPILER="${CMAKE_C_COMPILER}"
                         ONNXC_CXX_COMPILER="${CMAKE_CXX_COMPILER}")
