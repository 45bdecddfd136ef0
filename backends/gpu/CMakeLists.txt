onnxc_add_folders()

onnxc_library(gpu PUBLIC onnxc_passes PRIVATE onnxc_gpu_schedule onnxc_cpu ${CMAKE_DL_LIBS})
file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cpp)
target_sources(onnxc_gpu PRIVATE ${cuda_sources})
