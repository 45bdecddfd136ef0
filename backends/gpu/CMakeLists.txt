onnxc_add_folders()

onnxc_library(gpu PUBLIC onnxc_passes PRIVATE onnxc_gpu_kernels onnxc_kernel onnxc_cpu ${CMAKE_DL_LIBS})
file(GLOB sources CONFIGURE_DEPENDS cuda/*.cpp passes/*.cpp)
target_sources(onnxc_gpu PRIVATE ${sources})
