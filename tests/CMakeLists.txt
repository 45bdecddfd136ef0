find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

onnxc_precompile(onnxc_test_headers <gmock/gmock.h> <gtest/gtest.h> "${PROJECT_SOURCE_DIR}/compiler/ir/module.h")
if(ONNXC_PRECOMPILE_HEADERS)
  target_link_libraries(onnxc_test_headers PRIVATE GTest::gmock GTest::gtest_main)
  target_compile_options(onnxc_test_headers PRIVATE -O0)
endif()

onnxc_add_folders()
