# What `cmake --install` puts in place. cmake/portable adds the components "portable" and "wheel".
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

write_basic_package_version_file(onnx_compileConfigVersion.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)

# onnxc_install_cmake_package(PREFIX [arguments of install()...]). The package looks for the program in PREFIX/bin.
function(onnxc_install_cmake_package prefix)
  install(FILES "${PROJECT_SOURCE_DIR}/cmake/package/onnx_compileConfig.cmake"
                "${PROJECT_BINARY_DIR}/onnx_compileConfigVersion.cmake"
          DESTINATION "${prefix}/share/cmake/onnx_compile" ${ARGN})
endfunction()

function(onnxc_install_python_package)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/tools/python/onnx_compile" DESTINATION share/onnx-compile/python ${ARGN}
          PATTERN __pycache__ EXCLUDE)
endfunction()

install(TARGETS onnx-compile DESTINATION bin COMPONENT program)
onnxc_install_cmake_package(. COMPONENT program)
onnxc_install_python_package(COMPONENT program)

# The compiler as a library.
set_target_properties(onnxc_driver PROPERTIES EXPORT_NAME compiler)
get_property(libraries GLOBAL PROPERTY ONNXC_LIBRARIES)
install(TARGETS ${libraries} onnxc_options onnxc_onnx EXPORT compiler
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/onnx_compile" COMPONENT compiler)
install(EXPORT compiler NAMESPACE onnx_compile:: DESTINATION share/cmake/onnx_compile COMPONENT compiler)
install(DIRECTORY compiler passes backends DESTINATION include/onnx_compile COMPONENT compiler FILES_MATCHING PATTERN *.h)
install(DIRECTORY tools/driver DESTINATION include/onnx_compile/tools COMPONENT compiler FILES_MATCHING PATTERN *.h)
if(ONNXC_ONNX_ARCHIVE)
  install(FILES "${ONNXC_ONNX_ARCHIVE}" DESTINATION lib/onnx_compile COMPONENT compiler)
endif()

add_subdirectory(cmake/portable)
