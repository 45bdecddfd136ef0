# A project of its own: cmake -S examples/embedding -B OUT -DCMAKE_PREFIX_PATH=WHERE_ONNX_COMPILE_IS_INSTALLED
cmake_minimum_required(VERSION 3.20)
project(embedding CXX)

find_package(onnx_compile REQUIRED)

set(DIGITS_MODEL ../../models/digits/model.onnx CACHE STRING "A model from images to logits")
onnx_compile_add_model(digits MODEL "${DIGITS_MODEL}")
onnx_compile_add_model(softmax MODEL softmax.onnxtxt)

add_executable(embedding main.cpp)
target_compile_features(embedding PRIVATE cxx_std_20)
target_link_libraries(embedding PRIVATE digits softmax)
