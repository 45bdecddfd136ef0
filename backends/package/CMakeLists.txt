onnxc_library(package RECURSE PUBLIC onnxc_program PRIVATE onnxc_passes onnxc_llvm ${CMAKE_DL_LIBS})

set(runtime_folder "${PROJECT_BINARY_DIR}/backends/runtime")
set(interface_header "${PROJECT_SOURCE_DIR}/backends/runtime/interface.h")
set(embedded "${interface_header}")
foreach(architecture x86_64 aarch64)
  foreach(file runtime.o none.o cuda.o opencl.o libc.so.6 libm.so.6 libpthread.so.0 libdl.so.2)
    list(APPEND embedded "${runtime_folder}/${architecture}/${file}")
  endforeach()
endforeach()
add_dependencies(onnxc_package onnxc_runtime_files)
set_source_files_properties(
  target_files.cpp PROPERTIES
  COMPILE_DEFINITIONS "ONNXC_RUNTIME_FOLDER=\"${runtime_folder}\";ONNXC_INTERFACE_HEADER=\"${interface_header}\""
  OBJECT_DEPENDS "${embedded}")
