# The program's side of the execution provider.
file(GLOB sources CONFIGURE_DEPENDS messages.cpp partition/*.cpp)
add_library(onnxc_provider STATIC ${sources})
target_link_libraries(onnxc_provider PRIVATE onnxc_batch nlohmann_json::nlohmann_json)
onnxc_use_precompiled(onnxc_provider onnxc_ir_headers)
set_property(GLOBAL APPEND PROPERTY ONNXC_LIBRARIES onnxc_provider)

# A stock ONNX Runtime could not load it with a sanitizer.
if(NOT ONNXC_SANITIZERS)
  add_subdirectory(plugin)
  install(TARGETS onnxruntime_ep_onnx_compile DESTINATION lib COMPONENT provider OPTIONAL)
  install(DIRECTORY ../python/onnxruntime_ep_onnx_compile DESTINATION share/onnx-compile/python COMPONENT provider
          PATTERN __pycache__ EXCLUDE)
endif()
