onnxc_tests(package onnxc_backend_test_common onnxc_interpreter)
target_compile_definitions(
  package_tests PRIVATE ONNXC_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}" ONNXC_C_COMPILER="${CMAKE_C_COMPILER}"
                         ONNXC_CXX_COMPILER="${CMAKE_CXX_COMPILER}")
