# Parsing the standard library and instantiating the IR's variant of operations take most of the time of an average
# source, so targets share precompiled headers. They hold no other header of the project, so that a missing include shows.
function(onnxc_precompile name)
  if(NOT ONNXC_PRECOMPILE_HEADERS)
    return()
  endif()
  file(CONFIGURE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp" CONTENT "")
  add_library(${name} OBJECT "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  target_link_libraries(${name} PRIVATE onnxc_options fmt::fmt)
  # ccache does not see that the headers have changed, and would hand back a stale precompiled one.
  set_target_properties(${name} PROPERTIES CXX_COMPILER_LAUNCHER "")
  # With a timestamp in it, ccache would never see the same header twice.
  target_compile_options(${name} PRIVATE "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  target_precompile_headers(${name} PRIVATE <algorithm> <array> <chrono> <cmath> <deque> <functional> <map> <memory>
                            <numeric> <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector>
                            <fmt/core.h> ${ARGN})
endfunction()

function(onnxc_use_precompiled target name)
  if(ONNXC_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${name})
  endif()
endfunction()

# onnxc_library(NAME [RECURSE] [BELOW_IR] [PUBLIC targets...] [PRIVATE targets...])
# Makes the library onnxc_NAME from the sources in the current folder.
function(onnxc_library name)
  cmake_parse_arguments(arg "RECURSE;BELOW_IR" "" "PUBLIC;PRIVATE" ${ARGN})
  if(arg_RECURSE)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  else()
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(onnxc_${name} STATIC ${sources})
  target_link_libraries(onnxc_${name} PUBLIC onnxc_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(arg_BELOW_IR)
    onnxc_use_precompiled(onnxc_${name} onnxc_standard_headers)
  else()
    onnxc_use_precompiled(onnxc_${name} onnxc_ir_headers)
  endif()
  # Install.cmake reads this before the tests add theirs.
  set_property(GLOBAL APPEND PROPERTY ONNXC_LIBRARIES onnxc_${name})
endfunction()

# onnxc_tests(NAME targets...)
# Makes the GoogleTest program NAME_tests from every source at or under the current folder.
function(onnxc_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE onnxc_options GTest::gmock GTest::gtest_main ${ARGN})
  # Test bodies are cold, and GoogleTest's macros are slow to optimize.
  target_compile_options(${name}_tests PRIVATE -O0)
  onnxc_use_precompiled(${name}_tests onnxc_test_headers)
  set_target_properties(${name}_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/bin")
  gtest_discover_tests(${name}_tests TEST_PREFIX "${name}." DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

# Adds every subfolder that has a CMakeLists.txt.
function(onnxc_add_folders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory("${folder}")
  endforeach()
endfunction()
