onnxc_library(test_common PUBLIC onnxc_interpreter GTest::gtest)
