onnxc_tests(pipelines onnxc_cpu onnxc_gpu onnxc_test_common)
target_compile_definitions(pipelines_tests PRIVATE ONNXC_PASSES_PAGE="${PROJECT_SOURCE_DIR}/docs/passes.md")
