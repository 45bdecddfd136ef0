#pragma once

#include <cstdint>
#include <string>

namespace onnxc::backends {

/// Those of Linux, Windows and WebAssembly.
enum class ObjectFormat : uint8_t { elf, coff, wasm };

/// Takes any spelling of a triple. It is `elf` for an empty one, and for one that is not supported.
ObjectFormat object_format_of(const std::string& triple);

/// The CPUs of wasm32, each named after the extension that it adds.
inline constexpr const char* wasm_simd = "simd128";
inline constexpr const char* wasm_relaxed_simd = "relaxed-simd";

}  // namespace onnxc::backends
