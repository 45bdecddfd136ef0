# find_package(onnx_compile) gives the program, as onnx_compile::program, and onnx_compile_add_model().
# With COMPONENTS compiler it also gives the library onnx_compile::compiler, which needs LLVM's and others' packages.
if(CMAKE_VERSION VERSION_LESS 3.20)
  set(onnx_compile_FOUND FALSE)
  set(onnx_compile_NOT_FOUND_MESSAGE "onnx_compile needs CMake 3.20 or later")
  return()
endif()
cmake_policy(VERSION 3.20...3.25)
include(CMakeFindDependencyMacro)
# A project for the web may have no compiler.
if(CMAKE_C_COMPILER_LOADED OR CMAKE_CXX_COMPILER_LOADED)
  find_dependency(Threads)
endif()

if(NOT TARGET onnx_compile::program)
  get_filename_component(_onnx_compile_program "${CMAKE_CURRENT_LIST_DIR}/../../../bin/onnx-compile" ABSOLUTE)
  add_executable(onnx_compile::program IMPORTED)
  set_target_properties(onnx_compile::program PROPERTIES IMPORTED_LOCATION "${_onnx_compile_program}")
endif()

# onnx_compile_add_model(TARGET MODEL file.onnx [SHARED] [NAME prefix] [OPTIONS flags...] [DEPENDS files...])
# Whatever links TARGET can include "NAME.h". NAME is TARGET, made an identifier, unless it is given.
# For Windows the model is always a DLL. For WebAssembly, TARGET only makes the files, and nothing can link it.
function(onnx_compile_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SHARED" "MODEL;NAME" "OPTIONS;DEPENDS")
  if(NOT arg_MODEL OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: onnx_compile_add_model(TARGET MODEL file.onnx [SHARED] [NAME prefix] "
                        "[OPTIONS flags...] [DEPENDS files...])")
  endif()
  if(NOT DEFINED arg_NAME)
    string(MAKE_C_IDENTIFIER "${target}" arg_NAME)
  endif()
  cmake_path(ABSOLUTE_PATH arg_MODEL NORMALIZE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/onnx_compile/${target}")
  set(triple "")
  if(";${arg_OPTIONS}" MATCHES ";--?mtriple[=;]([^;]+)")
    set(triple "${CMAKE_MATCH_1}")
  elseif(WIN32)
    set(triple x86_64-windows)
    list(APPEND arg_OPTIONS --mtriple ${triple})
  endif()
  set(emit shared)
  set(binding)
  if(triple MATCHES "^wasm")
    set(library "${folder}/${arg_NAME}.wasm")
    set(binding "${folder}/${arg_NAME}.mjs")
    set(header "${folder}/${arg_NAME}.d.mts")
  elseif(triple MATCHES "windows|win32|mingw")
    set(library "${folder}/${arg_NAME}.dll")
    set(binding "${folder}/${arg_NAME}.lib")
    set(header "${folder}/${arg_NAME}.h")
  elseif(arg_SHARED)
    set(library "${folder}/lib${arg_NAME}.so")
    set(header "${folder}/lib${arg_NAME}.h")
    # The header is named after the library.
    file(CONFIGURE OUTPUT "${folder}/${arg_NAME}.h" CONTENT "#include \"lib${arg_NAME}.h\"\n")
  else()
    set(emit static)
    set(library "${folder}/${arg_NAME}.a")
    set(header "${folder}/${arg_NAME}.h")
  endif()
  file(MAKE_DIRECTORY "${folder}")

  # The program leaves outputs alone that are up to date, which Make would take for a reason to run it every time.
  add_custom_command(
    OUTPUT "${library}" "${header}" ${binding}
    COMMAND onnx_compile::program compile "${arg_MODEL}" -o "${library}" --emit ${emit} --name ${arg_NAME}
            --depfile "${library}.d" -q ${arg_OPTIONS}
    COMMAND "${CMAKE_COMMAND}" -E touch_nocreate "${library}" "${header}" ${binding}
    DEPENDS "${arg_MODEL}" "$<TARGET_FILE:onnx_compile::program>" ${arg_DEPENDS}
    DEPFILE "${library}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Compiling the model ${arg_MODEL}"
    VERBATIM)

  if(triple MATCHES "^wasm")
    add_custom_target(${target} ALL DEPENDS "${library}")
  else()
    add_custom_target(${target}_compile DEPENDS "${library}" "${header}")
    add_library(${target} INTERFACE)
    add_dependencies(${target} ${target}_compile)
    target_include_directories(${target} INTERFACE "${folder}")
    if(binding)
      target_link_libraries(${target} INTERFACE "${binding}")
    else()
      target_link_libraries(${target} INTERFACE "${library}" Threads::Threads m ${CMAKE_DL_LIBS})
    endif()
  endif()
  set_target_properties(${target} PROPERTIES ONNX_COMPILE_LIBRARY "${library}")
endfunction()

foreach(_onnx_compile_component IN LISTS onnx_compile_FIND_COMPONENTS)
  set(onnx_compile_${_onnx_compile_component}_FOUND FALSE)
  if(_onnx_compile_component STREQUAL "compiler" AND EXISTS "${CMAKE_CURRENT_LIST_DIR}/compiler.cmake")
    # LLVM's package compiles some C.
    enable_language(C)
    find_dependency(Threads)
    find_dependency(LLVM 19.1 CONFIG HINTS /usr/lib/llvm-19)
    find_dependency(LLD CONFIG HINTS "${LLVM_INSTALL_PREFIX}")
    find_dependency(fmt)
    find_dependency(nlohmann_json)
    find_dependency(Protobuf)
    find_dependency(yaml-cpp)
    find_package(ONNX 1.24 CONFIG QUIET)
    include("${CMAKE_CURRENT_LIST_DIR}/compiler.cmake")
    set(onnx_compile_compiler_FOUND TRUE)
  elseif(onnx_compile_FIND_REQUIRED_${_onnx_compile_component})
    set(onnx_compile_FOUND FALSE)
    set(onnx_compile_NOT_FOUND_MESSAGE "There is no component \"${_onnx_compile_component}\" here. The only one is \
\"compiler\", which comes with `cmake --install` and not with the wheel or the release archive.")
  endif()
endforeach()
