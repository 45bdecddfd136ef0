# Each device has a program of its own, with the objects that go into artifacts.
set(runtime_folder "${PROJECT_BINARY_DIR}/backends/runtime/${CMAKE_SYSTEM_PROCESSOR}")
onnxc_library(device_contract BELOW_IR PUBLIC fmt::fmt GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})

function(onnxc_device_tests device)
  onnxc_tests(${device}_device $<LINK_LIBRARY:WHOLE_ARCHIVE,onnxc_device_contract> ${ARGN}
              "${runtime_folder}/${device}.o" "${runtime_folder}/memory.o" "${runtime_folder}/text.o")
  add_dependencies(${device}_device_tests onnxc_runtime_files)
endfunction()

# A stand-in for NVIDIA's driver.
add_library(mock_cuda SHARED mock/libcuda.cpp)
target_link_libraries(mock_cuda PRIVATE onnxc_ptx)
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/tests/mock_cuda")

onnxc_add_folders()
