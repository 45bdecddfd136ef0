# The runtime goes inside artifacts, so it is built by Clang for each architecture, whatever builds the compiler.
# The target onnxc_runtime_files makes ARCHITECTURE/runtime.o, and beside it the stubs and an object for each device.
find_program(ONNXC_RUNTIME_CLANG NAMES clang-19 clang HINTS /usr/lib/llvm-19/bin REQUIRED)
find_program(ONNXC_RUNTIME_LLD NAMES ld.lld-19 ld.lld HINTS /usr/lib/llvm-19/bin REQUIRED)
include(Stubs.cmake)

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp platform/*.cpp platform/linux/*.cpp)
file(GLOB device_sources CONFIGURE_DEPENDS device/*.cpp)
file(GLOB headers CONFIGURE_DEPENDS *.h */*.h */*/*.h)
set(flags -O2 -fPIC -ffreestanding -nostdlibinc -fno-exceptions -fno-rtti -fno-stack-protector -fvisibility=hidden
          -fasynchronous-unwind-tables
          -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${ONNXC_WARNINGS_AS_ERRORS}>:-Werror>)
set(flags_for_x86_64 -march=x86-64)
set(flags_for_aarch64 -march=armv8-a -mno-outline-atomics)
if(ONNXC_SANITIZERS)
  # An artifact has no writable data, which reports of undefined behaviour and checks of globals would need.
  list(APPEND flags_for_${CMAKE_SYSTEM_PROCESSOR} -gline-tables-only -fsanitize=${ONNXC_SANITIZERS}
       -fno-sanitize=vptr,function -fsanitize-trap=undefined -mllvm -asan-globals=0)
endif()

set(products)
foreach(architecture x86_64 aarch64)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${architecture}")
  set(clang "${ONNXC_RUNTIME_CLANG}" --target=${architecture}-linux-gnu)
  file(MAKE_DIRECTORY "${folder}")

  set(objects)
  foreach(source IN LISTS sources device_sources)
    cmake_path(GET source STEM stem)
    add_custom_command(
      OUTPUT "${folder}/${stem}.o"
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${clang} -std=c++20 ${flags} ${flags_for_${architecture}}
              "-I${PROJECT_SOURCE_DIR}" -c "${source}" -o "${folder}/${stem}.o"
      DEPENDS "${source}" ${headers} COMMENT "Building the runtime's ${stem}.o for ${architecture}"
      COMMAND_EXPAND_LISTS VERBATIM)
    if(source IN_LIST sources)
      list(APPEND objects "${folder}/${stem}.o")
    else()
      list(APPEND products "${folder}/${stem}.o")
    endif()
  endforeach()
  list(SORT objects)
  add_custom_command(OUTPUT "${folder}/runtime.o" COMMAND "${ONNXC_RUNTIME_LLD}" -r ${objects} -o "${folder}/runtime.o"
                     DEPENDS ${objects} VERBATIM)
  list(APPEND products "${folder}/runtime.o")

  foreach(library IN LISTS stub_libraries)
    set(stub "${folder}/${library}")
    onnxc_write_stub(${library} ${architecture} "${stub}")
    add_custom_command(
      OUTPUT "${stub}"
      COMMAND ${clang} -c "${stub}.s" -o "${stub}.o"
      COMMAND "${ONNXC_RUNTIME_LLD}" -shared -s -soname ${library} --version-script "${stub}.map" "${stub}.o" -o "${stub}"
      DEPENDS "${stub}.s" "${stub}.map" VERBATIM)
    list(APPEND products "${stub}")
  endforeach()
endforeach()
add_custom_target(onnxc_runtime_files DEPENDS ${products})

# Never built: it puts the runtime into compile_commands.json, for clang-tidy and editors.
add_library(onnxc_runtime_sources OBJECT EXCLUDE_FROM_ALL ${sources} ${device_sources})
target_include_directories(onnxc_runtime_sources PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(onnxc_runtime_sources PRIVATE ${flags})
