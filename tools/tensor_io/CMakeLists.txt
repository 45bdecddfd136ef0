find_path(MINIZIP_INCLUDE_DIR minizip/zip.h REQUIRED)
find_library(MINIZIP_LIBRARY minizip REQUIRED)

onnxc_library(tensor_io PUBLIC onnxc_driver PRIVATE "${MINIZIP_LIBRARY}")
target_include_directories(onnxc_tensor_io SYSTEM PRIVATE "${MINIZIP_INCLUDE_DIR}")
