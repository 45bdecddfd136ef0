# Makes wasm32/runtime.o: the runtime, with wasi-libc's allocator, strings and maths, none of which calls a system.
find_program(ONNXC_RUNTIME_WASM_LD NAMES wasm-ld-19 wasm-ld HINTS /usr/lib/llvm-19/bin REQUIRED)
find_file(ONNXC_WASI_LIBC libc.a PATHS /usr/lib /usr/share/wasi-sysroot/lib /opt/wasi-sdk/share/wasi-sysroot/lib
          PATH_SUFFIXES wasm32-wasi wasm32-wasip1 NO_DEFAULT_PATH REQUIRED)
execute_process(COMMAND "${ONNXC_RUNTIME_CLANG}" --target=wasm32-wasi -print-libgcc-file-name OUTPUT_VARIABLE builtins
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

set(folder "${CMAKE_CURRENT_BINARY_DIR}/wasm32")
# Every engine with SIMD has these. A table's count has 64 bits, though it always fits a size_t.
set(web_flags --target=wasm32 -Oz -mcpu=mvp -matomics -mbulk-memory -mmutable-globals -mnontrapping-fptoint -msign-ext
              -Wno-c++11-narrowing -Wno-tautological-constant-out-of-range-compare)
file(GLOB web_sources CONFIGURE_DEPENDS platform/web/*.cpp)
set(sources ${portable_sources} ${web_sources} device/none.cpp)
list(FILTER sources EXCLUDE REGEX "/python[^/]*$")

# A relocatable link takes only those members of an archive that something refers to.
set(kept ${string_functions} ${maths_functions} __multi3)
list(JOIN kept "(), " declarations)
list(JOIN kept ", " addresses)
file(CONFIGURE OUTPUT "${folder}/kept.cpp"
     CONTENT "extern \"C\" void ${declarations}();\nvoid (*kept_functions[])() = {${addresses}};\n")
onnxc_compile_runtime(objects "${folder}" SOURCES ${sources} "${folder}/kept.cpp" FLAGS ${web_flags})
add_custom_command(OUTPUT "${folder}/runtime.o" DEPENDS ${objects} "${ONNXC_WASI_LIBC}" "${builtins}" VERBATIM
                   COMMAND "${ONNXC_RUNTIME_WASM_LD}" -r --strip-debug ${objects} "${ONNXC_WASI_LIBC}" "${builtins}"
                           -o "${folder}/runtime.o")
list(APPEND products "${folder}/runtime.o")
