#include <cstdio>

#include "compiler/support/error.h"
#include "tools/driver/compile.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  try {
    const onnxc::driver::Report report = onnxc::driver::compile({.model = argv[1], .output = argv[2]});
    for (const std::string& path : report.outputs) std::puts(path.c_str());
  } catch (const onnxc::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
