# Defines the target onnxc_onnx: an installed ONNX if it is new enough, else a pinned release built once into a cache.
find_package(Protobuf REQUIRED)
find_package(ONNX 1.24 CONFIG QUIET)

add_library(onnxc_onnx INTERFACE)
if(ONNX_FOUND)
  target_link_libraries(onnxc_onnx INTERFACE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
  return()
endif()

set(onnx_version 1.24.0)
set(onnx_wheel_sha256 38fcfadcb9ad00b88f881d5cf97579d85c9ebd2e9445a4e71702f9c5cdda441a)

if(DEFINED ENV{XDG_CACHE_HOME})
  set(user_cache "$ENV{XDG_CACHE_HOME}")
else()
  set(user_cache "$ENV{HOME}/.cache")
endif()
set(ONNXC_DEPENDENCY_CACHE "${user_cache}/onnx-compile-dev" CACHE PATH "Where dependencies built from source are kept")

file(SHA256 "${CMAKE_CURRENT_LIST_DIR}/onnx/CMakeLists.txt" recipe_hash)
string(SUBSTRING "${recipe_hash}" 0 8 recipe_hash)
set(onnx_prefix "${ONNXC_DEPENDENCY_CACHE}/onnx-${onnx_version}-protobuf-${Protobuf_VERSION}-${recipe_hash}")

function(onnxc_build_onnx recipe)
  message(STATUS "Building ONNX ${onnx_version} into ${onnx_prefix}; this happens once")
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  set(work "${onnx_prefix}.work")
  file(REMOVE_RECURSE "${work}")
  # Every wheel of a release carries the same C++ sources, so one fixed wheel serves all hosts.
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" -m pip download --quiet --no-deps --only-binary :all: --python-version 3.11
            --abi cp311 --platform manylinux_2_28_x86_64 --dest "${work}" onnx==${onnx_version}
    COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB wheel "${work}/*.whl")
  file(SHA256 "${wheel}" found_sha256)
  if(NOT found_sha256 STREQUAL onnx_wheel_sha256)
    message(FATAL_ERROR "${wheel} has SHA-256 ${found_sha256}, expected ${onnx_wheel_sha256}")
  endif()
  file(ARCHIVE_EXTRACT INPUT "${wheel}" DESTINATION "${work}/source" PATTERNS "onnx/*.cc" "onnx/*.h" "onnx/*.proto")
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -S "${recipe}" -B "${work}/build" -G "${CMAKE_GENERATOR}"
            "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-DONNX_SOURCE=${work}/source"
            "-DCMAKE_INSTALL_PREFIX=${work}/install"
    OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND "${CMAKE_COMMAND}" --build "${work}/build" --parallel ${cores} --target install
                  OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  file(RENAME "${work}/install" "${onnx_prefix}")
  file(REMOVE_RECURSE "${work}")
endfunction()

file(LOCK "${ONNXC_DEPENDENCY_CACHE}" DIRECTORY)
if(NOT EXISTS "${onnx_prefix}")
  onnxc_build_onnx("${CMAKE_CURRENT_LIST_DIR}/onnx")
endif()
file(LOCK "${ONNXC_DEPENDENCY_CACHE}" DIRECTORY RELEASE)

target_include_directories(onnxc_onnx SYSTEM INTERFACE "$<BUILD_INTERFACE:${onnx_prefix}/include>")
target_compile_definitions(onnxc_onnx INTERFACE ONNX_ML=1 ONNX_NAMESPACE=onnx)
set(ONNXC_ONNX_ARCHIVE "${onnx_prefix}/lib/libonnx.a")
target_link_libraries(onnxc_onnx INTERFACE "$<BUILD_INTERFACE:${ONNXC_ONNX_ARCHIVE}>"
                      $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/onnx_compile/libonnx.a> protobuf::libprotobuf)
