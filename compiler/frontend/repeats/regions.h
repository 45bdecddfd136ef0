#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/frontend/model.h"

/// Outlining by hand. Both ways work on the main graph, and throw UserError, naming the edge at fault, for a region
/// that cannot be a function.
namespace onnxc::frontend {

/// Makes a call of each outermost scope in which the regular expression `pattern` is found: in its path or module class
/// if the exporter recorded those, else in the names of its nodes. Scopes of the same structure share a function.
void outline_scopes(Model& model, const std::string& pattern);

/// The nodes that compute `outputs` from `inputs`.
struct Region {
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

/// From NAME:IN1,IN2:OUT1,OUT2. A tensor's name may hold colons if the graph shows which colon parts the two lists.
/// Throws UsageError if the text has another form.
Region parse_region(std::string_view text, const Graph& graph);

/// The function takes `inputs` and then the region's weights, and gives `outputs`, each in order.
void outline_region(Model& model, const Region& region);

}  // namespace onnxc::frontend
