find_package(OpenCL REQUIRED)
find_program(ONNXC_OCLGRIND oclgrind REQUIRED)

onnxc_tests(gpu_kernels onnxc_gpu onnxc_gpu_kernels onnxc_backend_test_common onnxc_test_common onnxc_interpreter
            onnxc_ptx OpenCL::OpenCL)

# The tests run NVRTC's PTX in the interpreter. In OpenCL, the small ones also run under Oclgrind, which reports what it
# finds but does not fail. PoCL takes seconds to compile a kernel, and gets only those with the most barriers.
add_test(NAME gpu_kernels.RacesAndBounds
         COMMAND "${ONNXC_OCLGRIND}" --data-races --uniform-writes --check-api --local-mem-size 65536
                 $<TARGET_FILE:gpu_kernels_tests> --gtest_filter=*.Small*)
add_test(NAME gpu_kernels.TensorCoresInOpenCl COMMAND gpu_kernels_tests --gtest_filter=*OnTensorCores)
set_tests_properties(gpu_kernels.RacesAndBounds gpu_kernels.TensorCoresInOpenCl
                     PROPERTIES ENVIRONMENT ONNXC_TEST_OPENCL=1 FAIL_REGULAR_EXPRESSION "Kernel:|Oclgrind|OCLGRIND")
