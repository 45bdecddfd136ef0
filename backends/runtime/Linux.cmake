# Makes ARCHITECTURE/runtime.o, and beside it the stubs and an object for each device.
include(Stubs.cmake)

file(GLOB linux_sources CONFIGURE_DEPENDS platform/linux/*.cpp)
file(GLOB device_sources CONFIGURE_DEPENDS device/*.cpp)
set(flags_for_x86_64 -march=x86-64)
set(flags_for_aarch64 -march=armv8-a -mno-outline-atomics)
if(ONNXC_SANITIZERS)
  # An artifact has no writable data, which reports of undefined behaviour and checks of globals would need.
  list(APPEND flags_for_${CMAKE_SYSTEM_PROCESSOR} -gline-tables-only -fsanitize=${ONNXC_SANITIZERS}
       -fno-sanitize=vptr,function -fsanitize-trap=undefined -mllvm -asan-globals=0)
endif()

foreach(architecture x86_64 aarch64)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${architecture}")
  set(triple --target=${architecture}-linux-gnu)
  set(linux_flags ${triple} -fPIC -fasynchronous-unwind-tables ${flags_for_${architecture}})
  onnxc_compile_runtime(objects "${folder}" SOURCES ${portable_sources} ${linux_sources} FLAGS ${linux_flags})
  onnxc_compile_runtime(devices "${folder}" SOURCES ${device_sources} FLAGS ${linux_flags})
  add_custom_command(OUTPUT "${folder}/runtime.o" COMMAND "${ONNXC_RUNTIME_LLD}" -r ${objects} -o "${folder}/runtime.o"
                     DEPENDS ${objects} VERBATIM)
  list(APPEND products "${folder}/runtime.o" ${devices})

  foreach(library IN LISTS stub_libraries)
    set(stub "${folder}/${library}")
    onnxc_write_stub(${library} ${architecture} "${stub}")
    add_custom_command(
      OUTPUT "${stub}"
      COMMAND "${ONNXC_RUNTIME_CLANG}" ${triple} -c "${stub}.s" -o "${stub}.o"
      COMMAND "${ONNXC_RUNTIME_LLD}" -shared -s -soname ${library} --version-script "${stub}.map" "${stub}.o" -o "${stub}"
      DEPENDS "${stub}.s" "${stub}.map" VERBATIM)
    list(APPEND products "${stub}")
  endforeach()
endforeach()
