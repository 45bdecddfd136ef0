# Makes windows/runtime.lib: the runtime, and the imports from the DLLs that every Windows since version 10 has.
find_program(ONNXC_RUNTIME_LLD_LINK NAMES lld-link-19 lld-link HINTS /usr/lib/llvm-19/bin REQUIRED)

set(imports_from_kernel32
    AcquireSRWLockExclusive CloseHandle CreateFileMappingW CreateFileW CreateThread FormatMessageW
    GetActiveProcessorCount GetCurrentProcess GetCurrentProcessId GetFileSizeEx GetLastError GetModuleFileNameW
    GetProcessAffinityMask MapViewOfFile MultiByteToWideChar QueryPerformanceCounter QueryPerformanceFrequency
    ReleaseSRWLockExclusive SleepConditionVariableSRW SwitchToThread UnmapViewOfFile VirtualAlloc VirtualFree
    WaitForSingleObject WakeConditionVariable WideCharToMultiByte)
# A function with a frame of more than a page calls this, which touches each page in turn.
set(imports_from_ntdll __chkstk)
set(imports_from_ucrtbase ${string_functions} ${maths_functions} _aligned_free _aligned_malloc)

set(folder "${CMAKE_CURRENT_BINARY_DIR}/windows")
set(triple --target=x86_64-pc-windows-msvc -mno-incremental-linker-compatible)
set(windows_flags ${triple} -march=x86-64 -fasynchronous-unwind-tables -fno-ms-compatibility)
file(GLOB windows_sources CONFIGURE_DEPENDS platform/windows/*.cpp)
onnxc_compile_runtime(members "${folder}" SOURCES ${portable_sources} ${windows_sources} device/none.cpp
                      FLAGS ${windows_flags})

set(source "${CMAKE_CURRENT_SOURCE_DIR}/platform/windows/placeholder.s")
add_custom_command(OUTPUT "${folder}/placeholder.o" DEPENDS "${source}" VERBATIM
                   COMMAND "${ONNXC_RUNTIME_CLANG}" ${triple} -c "${source}" -o "${folder}/placeholder.o")
list(APPEND members "${folder}/placeholder.o")

foreach(library kernel32 ntdll ucrtbase)
  list(JOIN imports_from_${library} "\n" names)
  file(CONFIGURE OUTPUT "${folder}/${library}.def" CONTENT "LIBRARY ${library}.dll\nEXPORTS\n${names}\n")
  add_custom_command(OUTPUT "${folder}/${library}.lib" DEPENDS "${folder}/${library}.def" WORKING_DIRECTORY "${folder}"
                     COMMAND "${ONNXC_RUNTIME_LLD_LINK}" -lib -machine:x64 -def:${library}.def -out:${library}.lib
                     VERBATIM)
  list(APPEND members "${folder}/${library}.lib")
endforeach()

list(TRANSFORM members REPLACE ".*/" "" OUTPUT_VARIABLE names)
add_custom_command(OUTPUT "${folder}/runtime.lib" DEPENDS ${members} WORKING_DIRECTORY "${folder}"
                   COMMAND "${ONNXC_RUNTIME_LLD_LINK}" -lib ${names} -out:runtime.lib VERBATIM)
list(APPEND products "${folder}/runtime.lib")
