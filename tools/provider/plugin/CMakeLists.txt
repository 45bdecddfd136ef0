# The library that ONNX Runtime loads. It needs only glibc, and leaves all compiling to the program. The wheel's project
# builds this folder alone.
cmake_path(SET root NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../../..")

# The compiler's libraries are not position-independent, so the little that writes a model is built again.
set(borrowed
    compiler/support/element_type compiler/support/error compiler/support/hash compiler/support/mapped_file
    compiler/support/narrow_float compiler/support/output_file compiler/support/parallel compiler/support/scalar
    compiler/support/temporary_folder compiler/support/tensor compiler/support/text
    compiler/frontend/dependency_order compiler/frontend/function_index compiler/frontend/model
    compiler/frontend/export/model_encoder compiler/frontend/export/wire_writer compiler/frontend/export/write_model
    compiler/frontend/read/float6 backends/package/loaded_artifact
    tools/driver/cache/content_hash tools/driver/version tools/provider/messages)
list(TRANSFORM borrowed REPLACE "(.+)" "${root}/\\1.cpp")
add_library(onnxc_plugin_borrowed OBJECT ${borrowed})
set_target_properties(onnxc_plugin_borrowed PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(onnxc_plugin_borrowed PRIVATE ONNXC_VERSION="${PROJECT_VERSION}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(onnxruntime_ep_onnx_compile MODULE ${sources} $<TARGET_OBJECTS:onnxc_plugin_borrowed>)
foreach(target onnxc_plugin_borrowed onnxruntime_ep_onnx_compile)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${target} PRIVATE "${root}")
  target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:onnxc_options> fmt::fmt-header-only
                        nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_target_properties(onnxruntime_ep_onnx_compile PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib")
target_link_options(onnxruntime_ep_onnx_compile PRIVATE -static-libstdc++ -static-libgcc
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:--gc-sections,--as-needed
                    LINKER:-z,defs,-z,nodelete)
