# cmake -DOUTPUT=FILE -DCOMPILER=PROGRAM -P Notices.cmake
# Writes the notices of the libraries inside the portable program, as the system's packages have them.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND "${COMPILER}" -print-file-name=libstdc++.a OUTPUT_VARIABLE archive)
string(REGEX MATCH "/([0-9]+)/libstdc" matched "${archive}")
set(libraries
    "LLVM=llvm-19-dev" "LLD=liblld-19-dev" "Protocol Buffers=libprotobuf-dev" "fmt=libfmt-dev" "CLI11=libcli11-dev"
    "JSON for Modern C++=nlohmann-json3-dev" "yaml-cpp=libyaml-cpp-dev" "xxHash=libxxhash-dev" "zlib=zlib1g-dev"
    "spdlog=libspdlog-dev" "MiniZip=libminizip-dev" "Zstandard=libzstd-dev" "wasi-libc=wasi-libc"
    "libstdc++ and libgcc=libstdc++-${CMAKE_MATCH_1}-dev")

function(add_section title text)
  string(REPEAT "=" 80 rule)
  file(APPEND "${OUTPUT}" "\n${rule}\n${title}\n${rule}\n\n${text}")
endfunction()

file(WRITE "${OUTPUT}" "The program onnx-compile contains the libraries below. The models that it compiles contain none of them,\n"
     "except that those for WebAssembly contain parts of wasi-libc and of LLVM's compiler-rt.\n")
add_section(ONNX "Copyright (c) ONNX Project Contributors\nLicensed under the Apache License, Version 2.0.\n")
set(licenses Apache-2.0)
foreach(library IN LISTS libraries)
  string(REPLACE "=" ";" library "${library}")
  list(POP_FRONT library title package)
  set(path "/usr/share/doc/${package}/copyright")
  if(NOT EXISTS "${path}")
    message(WARNING "${path} is missing. Add the notice of ${title} to ${OUTPUT} before you distribute this build.")
    add_section("${title}" "The machine that built this program did not have the notice.\n")
    continue()
  endif()
  file(READ "${path}" text)
  add_section("${title}" "${text}")
  string(REGEX MATCHALL "common-licenses/[-A-Za-z0-9.]*[A-Za-z0-9]" cited "${text}")
  list(TRANSFORM cited REPLACE "common-licenses/" "")
  list(APPEND licenses ${cited})
endforeach()

list(REMOVE_DUPLICATES licenses)
foreach(license IN LISTS licenses)
  if(EXISTS "/usr/share/common-licenses/${license}")
    file(READ "/usr/share/common-licenses/${license}" text)
    add_section("The license ${license}" "${text}")
  endif()
endforeach()
