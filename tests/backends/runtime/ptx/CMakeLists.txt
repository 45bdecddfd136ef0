# An interpreter of PTX. It goes into the stand-in for the driver, which is a shared library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(onnxc_ptx STATIC ${sources})
target_link_libraries(onnxc_ptx PUBLIC onnxc_options)
target_compile_options(onnxc_ptx PRIVATE -O2 -frounding-math -ffp-contract=off)
set_target_properties(onnxc_ptx PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
