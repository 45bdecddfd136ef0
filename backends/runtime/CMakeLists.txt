# The runtime goes inside artifacts, so it is built by Clang for each target, whatever builds the compiler.
# The target onnxc_runtime_files makes a folder for each, with all that its artifacts are linked from.
find_program(ONNXC_RUNTIME_CLANG NAMES clang-19 clang HINTS /usr/lib/llvm-19/bin REQUIRED)
find_program(ONNXC_RUNTIME_LLD NAMES ld.lld-19 ld.lld HINTS /usr/lib/llvm-19/bin REQUIRED)

file(GLOB portable_sources CONFIGURE_DEPENDS core/*.cpp platform/*.cpp)
set(flags -O2 -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti -fno-stack-protector -fvisibility=hidden
          -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${ONNXC_WARNINGS_AS_ERRORS}>:-Werror>)

# onnxc_compile_runtime(OBJECTS_VARIABLE FOLDER SOURCES files... FLAGS flags...). An object is named after its source.
function(onnxc_compile_runtime result folder)
  cmake_parse_arguments(arg "" "" "SOURCES;FLAGS" ${ARGN})
  cmake_path(GET folder FILENAME target)
  file(MAKE_DIRECTORY "${folder}")
  set(objects)
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM stem)
    set(object "${folder}/${stem}.o")
    add_custom_command(
      OUTPUT "${object}"
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} "${ONNXC_RUNTIME_CLANG}" -std=c++20 ${flags} ${arg_FLAGS}
              "-I${PROJECT_SOURCE_DIR}" -MD -MF "${object}.d" -c "${source}" -o "${object}"
      DEPENDS "${source}" DEPFILE "${object}.d" COMMENT "Building the runtime's ${stem}.o for ${target}"
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects "${object}")
  endforeach()
  list(SORT objects)
  set(${result} "${objects}" PARENT_SCOPE)
endfunction()

# What platform/libc.h declares, and what LLVM may turn it into.
set(string_functions memcmp memcpy memmove memset strchr strcmp strlen strrchr strstr)
# What kernels may ask of the C library, for float and for double.
set(maths_functions)
foreach(name exp expm1 log log1p erf tanh sin cos tan asin acos atan sinh cosh asinh acosh atanh pow fmod fma floor ceil
             trunc nearbyint rint)
  list(APPEND maths_functions ${name} ${name}f)
endforeach()

set(products)
include(Linux.cmake)
include(Windows.cmake)
include(Web.cmake)
add_custom_target(onnxc_runtime_files DEPENDS ${products})
set_property(TARGET onnxc_runtime_files PROPERTY ONNXC_FILES ${products})

# Never built: it puts the runtime into compile_commands.json, for clang-tidy and editors.
add_library(onnxc_runtime_sources OBJECT EXCLUDE_FROM_ALL ${portable_sources} ${linux_sources} ${device_sources}
            ${windows_sources} ${web_sources})
target_include_directories(onnxc_runtime_sources PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(onnxc_runtime_sources PRIVATE ${flags})
set_source_files_properties(${windows_sources} PROPERTIES COMPILE_OPTIONS "${windows_flags}")
set_source_files_properties(${web_sources} PROPERTIES COMPILE_OPTIONS "${web_flags}")
