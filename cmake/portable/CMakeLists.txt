# The target "portable" links the program's objects again, with everything static except glibc. The release archive
# and the wheel hold it.
find_package(LLVM 19.1 CONFIG REQUIRED HINTS /usr/lib/llvm-19)

set(archives "${ONNXC_ONNX_ARCHIVE}")
set(missing)
foreach(name lldCOFF lldELF lldWasm lldCommon LLVMSupport protobuf yaml-cpp minizip xxhash zstd z)
  find_library(ONNXC_STATIC_${name} lib${name}.a HINTS "${LLVM_LIBRARY_DIR}")
  list(APPEND archives "${ONNXC_STATIC_${name}}")
  if(NOT ONNXC_STATIC_${name})
    list(APPEND missing lib${name}.a)
  endif()
endforeach()
if(NOT ONNXC_ONNX_ARCHIVE)
  list(APPEND missing "the pinned ONNX, which -DCMAKE_DISABLE_FIND_PACKAGE_ONNX=ON builds")
endif()
if(missing)
  list(JOIN missing ", " missing)
  add_custom_target(portable COMMAND "${CMAKE_COMMAND}" -E echo "error: a portable build needs ${missing}"
                    COMMAND "${CMAKE_COMMAND}" -E false VERBATIM)
  return()
endif()

# LLD refers to all of LLVM's targets, and to Polly, for the sake of bitcode, which it is never given here. Defining
# those names first leaves them out, and halves the program.
set(stubs "#include <stdlib.h>\nvoid _Z18getPollyPluginInfov(void) { abort(); }\n")
foreach(target IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT target MATCHES "^(X86|AArch64|WebAssembly)$")
    foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
      string(APPEND stubs "void LLVMInitialize${target}${part}(void) {}\n")
    endforeach()
  endif()
endforeach()
# Nor is it given a manifest for a DLL, which it would merge with libxml2.
foreach(name AddChild CopyNamespace DocDumpFormatMemoryEnc DocGetRootElement DocSetRootElement Free FreeDoc FreeNode
             FreeNs NewDoc NewNs NewProp ReadMemory SetGenericErrorFunc Strdup UnlinkNode)
  string(APPEND stubs "void xml${name}(void) { abort(); }\n")
endforeach()
file(CONFIGURE OUTPUT stubs.c CONTENT "${stubs}")

get_property(libraries GLOBAL PROPERTY ONNXC_LIBRARIES)
list(TRANSFORM libraries REPLACE "(.+)" "$<TARGET_FILE:\\1>")
file(GLOB llvm_archives "${LLVM_LIBRARY_DIR}/libLLVM*.a")

add_executable(portable EXCLUDE_FROM_ALL $<TARGET_OBJECTS:onnx-compile> fmt.cpp "${CMAKE_CURRENT_BINARY_DIR}/stubs.c")
add_dependencies(portable onnx-compile)
set_target_properties(portable PROPERTIES OUTPUT_NAME onnx-compile RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/portable")
# With aliases, Clang emits only one of the two symbols of an inline destructor.
set_source_files_properties(fmt.cpp PROPERTIES COMPILE_OPTIONS
                            "-fno-inline;$<$<CXX_COMPILER_ID:Clang>:-Xclang=-mno-constructor-aliases>")
# LLD does not mind the order of archives.
target_link_options(portable PRIVATE -fuse-ld=lld "-B${LLVM_TOOLS_BINARY_DIR}" -static-libstdc++ -static-libgcc
                    LINKER:--gc-sections,--strip-all,--as-needed)
target_link_libraries(portable PRIVATE fmt::fmt-header-only ${libraries} ${archives} ${llvm_archives} Threads::Threads
                      ${CMAKE_DL_LIBS})

set(notices "${CMAKE_BINARY_DIR}/portable/NOTICES.txt")
add_custom_command(TARGET portable POST_BUILD VERBATIM COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${notices}"
                   "-DCOMPILER=${CMAKE_CXX_COMPILER}" -P "${CMAKE_CURRENT_SOURCE_DIR}/Notices.cmake")

if(SKBUILD)
  install(TARGETS portable DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel EXCLUDE_FROM_ALL)
  install(FILES "${notices}" DESTINATION "${SKBUILD_METADATA_DIR}/licenses" COMPONENT wheel EXCLUDE_FROM_ALL)
  onnxc_install_cmake_package("${SKBUILD_DATA_DIR}" COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
install(TARGETS portable DESTINATION bin COMPONENT portable EXCLUDE_FROM_ALL)
install(FILES "${notices}" DESTINATION . COMPONENT portable EXCLUDE_FROM_ALL)
onnxc_install_cmake_package(. COMPONENT portable EXCLUDE_FROM_ALL)
onnxc_install_python_package(COMPONENT portable EXCLUDE_FROM_ALL)
