find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
onnxc_library(program PUBLIC onnxc_ir PRIVATE onnxc_passes onnxc_interpreter)
target_include_directories(onnxc_program SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
