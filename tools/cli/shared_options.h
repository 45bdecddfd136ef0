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

/// `id` stays negative if it is not given.
inline Option device_option(int64_t& id) {
  return at_least(0, {"--device", &id, "ID", "The device to run on; by default the one it was compiled for"});
}

inline std::optional<int64_t> chosen_device(int64_t id) { return id < 0 ? std::nullopt : std::optional(id); }

inline Option load_state_option(std::string& path) {
  return {"--load-state", &path, "FILE.npz", "Start from this retained state, keyed by name"};
}

inline Option shapes_option(std::vector<std::string>& shapes) {
  return {"--shapes", &shapes, "NAME:1x3x224x224", "Pin the shapes of inputs; a list with commas"};
}

inline Option dim_option(std::vector<std::string>& dims) {
  return {"--dim", &dims, "NAME=SIZE", "Pin a named dimension in every input"};
}

}  // namespace onnxc::cli
