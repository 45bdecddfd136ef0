onnxc_library(package RECURSE PUBLIC onnxc_program
              PRIVATE onnxc_passes onnxc_llvm nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

set(folder "${PROJECT_SOURCE_DIR}/backends")
get_property(embedded TARGET onnxc_runtime_files PROPERTY ONNXC_FILES)
file(GLOB loader_files CONFIGURE_DEPENDS web/loader/*)
list(APPEND embedded "${folder}/runtime/interface.h" ${loader_files})
add_dependencies(onnxc_package onnxc_runtime_files)
set_source_files_properties(
  target_files.cpp PROPERTIES
  COMPILE_DEFINITIONS "ONNXC_RUNTIME_FOLDER=\"${PROJECT_BINARY_DIR}/backends/runtime\";ONNXC_BACKENDS_FOLDER=\"${folder}\""
  OBJECT_DEPENDS "${embedded}")
