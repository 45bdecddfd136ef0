#pragma once

#include <deque>
#include <map>

#include "compiler/frontend/staging/state_pairs.h"
#include "tools/verify/reference.h"

namespace onnxc::driver {

/// Runs an artifact on the inputs of the ONNX model that it came from, and gives that model's outputs. Retained state
/// is set before the run and read after it, and what --io-precision narrowed is converted.
class ModelAdapter {
 public:
  /// `model` is as imported. Loads the artifact, and throws UserError if this machine cannot.
  ModelAdapter(const backends::LoadedArtifact& artifact, const ir::Module& model,
               const std::vector<frontend::StatePair>& pairs, int64_t threads);
  ModelAdapter(const ModelAdapter&) = delete;
  ModelAdapter& operator=(const ModelAdapter&) = delete;

  /// The ONNX model's inputs and outputs.
  [[nodiscard]] const onnxc_model_info& info() const { return info_; }
  /// Gives values from files the model's types, and sets the inputs that the compiler has fixed.
  void adapt_inputs(std::vector<std::optional<StoredValue>>& values) const;
  void adapt_outputs(std::vector<std::optional<StoredValue>>& values) const;
  /// A state that is left as it was will count as the empty tensor that the model gives for it.
  void note_placeholders(const std::vector<std::optional<StoredValue>>& expected);
  std::vector<StoredValue> run(const std::vector<StoredValue>& inputs);

 private:
  /// Where the artifact has one of the model's inputs or outputs.
  struct Link {
    enum class To : uint8_t { port, state, nothing };
    To to = To::nothing;
    size_t index = 0;
    onnxc_type model_type = 0;
    onnxc_type artifact_type = 0;
  };

  Link link(const Port& port, std::span<const onnxc_value_info* const> ports, const std::string& state_name,
            std::vector<const onnxc_value_info*>& listed);

  backends::ArtifactSession session_;
  std::vector<Link> inputs_;
  std::vector<Link> outputs_;
  /// By output.
  std::map<size_t, StoredValue> placeholders_;
  std::deque<std::string> names_;
  std::deque<onnxc_value_info> values_;
  std::vector<const onnxc_value_info*> listed_inputs_;
  std::vector<const onnxc_value_info*> listed_outputs_;
  onnxc_model_info info_{};
};

}  // namespace onnxc::driver
