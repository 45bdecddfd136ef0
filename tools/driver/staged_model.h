#pragma once

#include "compiler/frontend/staging/state_pairs.h"
#include "compiler/support/error.h"
#include "passes/paging/paging.h"
#include "tools/driver/compile.h"

namespace onnxc::driver {

/// The inputs and outputs of `graph` that the options make state.
std::vector<frontend::StatePair> find_state_pairs(const frontend::Graph& graph, const CompileOptions& options);

/// One of the modules that a model becomes, before the passes.
struct StagedModule {
  enum class Kind : uint8_t { specialization, general, untied, loader };

  /// Puts the passes for state around the back end's, or for the init operations, keeps their work for the load.
  /// The passes refer to this object.
  void adapt(passes::Pipeline& pipeline);

  /// Runs `action`, and has its errors say which module this is.
  template <class Action>
  decltype(auto) in_context(const Action& action) const {
    return kind == Kind::general ? action() : with_context([&] { return describe(); }, action);
  }
  [[nodiscard]] std::string describe() const;

  Kind kind = Kind::general;
  std::unique_ptr<ir::Module> module;
  backends::Variant variant;
  /// With this, the variant has no state until the passes have run.
  std::optional<passes::Paging> paging;
};

/// A model divided by when its parts run: once at load, or in each run, over state that the session keeps.
class StagedModel {
 public:
  /// `options` must outlive it. Throws UserError for state or init operations that do not fit the model.
  StagedModel(frontend::Model model, const CompileOptions& options,
              const std::function<void(const std::string&)>& warn);

  std::vector<frontend::Block> find_repeats();
  /// New modules: the specializations, the general one, and any for sizes of one name that differ or for the init
  /// operations.
  std::vector<StagedModule> import();

 private:
  void check_specializations(const std::function<void(const std::string&)>& warn) const;
  [[nodiscard]] Pins pins_of(const Specialization& specialization) const;
  [[nodiscard]] int64_t size_of_state(const frontend::ValueInfo& input, int64_t axis) const;
  [[nodiscard]] std::optional<ElementType> stored_element(const frontend::StatePair& pair) const;
  std::unique_ptr<ir::Module> import_general(std::vector<passes::RetainedTensor>& states);
  [[nodiscard]] std::optional<StagedModule> import_for_filled_caches(const ir::Module& general) const;
  void finish(StagedModule& staged, std::vector<passes::RetainedTensor> states) const;

  frontend::Model model_;
  const CompileOptions& options_;
  /// Those of the options, with typical sizes for the axes of state that are renamed.
  Pins pins_;
  frontend::Warn warn_;
  std::vector<frontend::StatePair> pairs_;
  /// The names that the lengths of caches had in the file, by those that they were given.
  std::map<std::string, std::string> cache_lengths_;
  std::optional<frontend::Model> loader_;
  int64_t loaded_inputs_ = 0;
  std::optional<passes::Paging> paging_;
};

}  // namespace onnxc::driver
