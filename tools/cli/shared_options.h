#pragma once

#include "tools/cli/commands.h"

/// Options that several commands take.
namespace onnxc::cli {

inline Option artifact_argument(std::string& path) {
  return {"ARTIFACT", &path, "", "A library that `onnx-compile` wrote", true};
}

inline Option inputs_option(std::string& path) {
  return {"--inputs", &path, "IN", "A .npz file keyed by name, or a folder of input_K.pb files"};
}

inline Option input_option(std::vector<std::string>& assignments) {
  return {"--input", &assignments, "NAME=FILE", "One input, from a .npy or .pb file"};
}

inline Option threads_option(int64_t& threads) {
  return {.names = "--threads",
          .target = &threads,
          .value_name = "N",
          .help = "Threads to run on; by default all that the process may use",
          .at_least = 1};
}

inline Option shapes_option(std::vector<std::string>& shapes) {
  return {"--shapes", &shapes, "NAME:1x3x224x224", "Pin the shapes of inputs; a list with commas"};
}

inline Option dim_option(std::vector<std::string>& dims) {
  return {"--dim", &dims, "NAME=SIZE", "Pin a named dimension in every input"};
}

}  // namespace onnxc::cli
