#pragma once

#include <string>

namespace onnxc::frontend {

/// The absolute path of the file that a tensor's `location` names, with its links kept. Throws UserError if it is
/// missing, or out of the model's reach. A model reaches what lies under its own folder and, if it is a symbolic link,
/// under the folder of its target. In the Hugging Face cache it also reaches its repository's shared blobs.
/// For a model that is not in a file, `model_path` is its folder and a slash, or empty if it reaches nothing.
std::string locate_data(const std::string& model_path, const std::string& location);

}  // namespace onnxc::frontend
