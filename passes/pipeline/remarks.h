#pragma once

#include <span>
#include <string>

#include "compiler/ir/module.h"

// How a rule says what it did, or nearly did and why not. A message is one clause in the terms of the model, not of the
// IR: "its weights are expanded in every run, because ...". Names from the model get into it only through
// name_in_model.

namespace onnxc::passes {

/// Of one pass and one kind. A large model without repeated blocks would otherwise bury its report.
inline constexpr size_t most_remarks = 100;

/// The remark names the ONNX nodes that made `subjects`, the one that it speaks of first.
void remark_applied(const ir::Values& subjects, std::string message);
void remark_missed(const ir::Values& subjects, std::string message);

/// The ONNX node that made `value`, in quotes.
std::string name_in_model(ir::Value value);

/// For the pass manager: gives the remarks that have no pass yet to `pass`, each once. One last remark of each kind
/// counts those beyond most_remarks.
void attribute_remarks(ir::Module& module, const std::string& pass);

}  // namespace onnxc::passes
