#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

// X(symbol, parameters...). Each returns an nvrtcResult. A test holds them against <nvrtc.h>.
#define ONNXC_NVRTC_FUNCTIONS(X)                                                                  \
  X(nvrtcVersion, int* major, int* minor)                                                         \
  X(nvrtcGetNumSupportedArchs, int* count)                                                        \
  X(nvrtcGetSupportedArchs, int* architectures)                                                   \
  X(nvrtcCreateProgram, Program* program, const char* source, const char* name, int header_count, \
    const char* const* headers, const char* const* header_names)                                  \
  X(nvrtcCompileProgram, Program, int option_count, const char* const* options)                   \
  X(nvrtcGetProgramLogSize, Program, size_t* size)                                                \
  X(nvrtcGetProgramLog, Program, char* log)                                                       \
  X(nvrtcGetCUBINSize, Program, size_t* size)                                                     \
  X(nvrtcGetCUBIN, Program, char* cubin)                                                          \
  X(nvrtcGetPTXSize, Program, size_t* size)                                                       \
  X(nvrtcGetPTX, Program, char* ptx)                                                              \
  X(nvrtcDestroyProgram, Program* program)

namespace onnxc::backends::gpu {

/// NVIDIA's compiler as a library, which needs no GPU. Any number of threads may use it at once.
class Nvrtc {
 public:
  struct Api {
    using Program = struct OpaqueProgram*;
#define ONNXC_MEMBER(symbol, ...) int (*symbol)(__VA_ARGS__) = nullptr;  // NOLINT(*-macro-parentheses)
    ONNXC_NVRTC_FUNCTIONS(ONNXC_MEMBER)
#undef ONNXC_MEMBER

    template <class Visit>
    void for_each_function(const Visit& visit) {
#define ONNXC_VISIT(symbol, ...) visit(#symbol, symbol);
      ONNXC_NVRTC_FUNCTIONS(ONNXC_VISIT)
#undef ONNXC_VISIT
    }
  };

  struct Output {
    std::string cubin;
    std::string ptx;
    /// The kernels that keep registers in local memory.
    std::vector<std::string> spilling;
  };

  /// The file that ONNX_COMPILE_NVRTC names, or else the first in the loader's path, a toolkit or one of pip's wheels.
  static std::optional<Nvrtc> find();
  /// Throws a UserError that says what to install.
  static Nvrtc require();

  /// 1209 for 12.9.
  [[nodiscard]] int version() const;
  /// 90 for sm_90. Throws UsageError if this release does not know it.
  void check_architecture(int architecture) const;
  [[nodiscard]] Output compile(const std::string& source, int architecture) const;
  /// Stops before the assembler, which takes most of the time.
  [[nodiscard]] std::string ptx_of(const std::string& source, int architecture) const;

 private:
  explicit Nvrtc(const Api& api) : api_(api) {}

  [[nodiscard]] Output compile_for(const std::string& source, const std::string& architecture) const;

  Api api_;
};

}  // namespace onnxc::backends::gpu
