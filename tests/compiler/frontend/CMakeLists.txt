onnxc_tests(frontend onnxc_frontend onnxc_test_common)
target_compile_definitions(frontend_tests PRIVATE ONNXC_OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md")
