find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

onnxc_add_folders()
