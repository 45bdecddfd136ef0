#pragma once

#include "tools/driver/compile.h"
#include "tools/driver/options/document.h"

/// The files of other tools that options name. Each function also takes just the list that such a file holds.
namespace onnxc::driver {

/// Triton's `{"init_ops": ["name", ...]}`.
std::vector<std::string> parse_init_ops(const Document& file);

/// QEfficient's specializations.json, whose entries are flat or have a "name" and "symbols".
std::vector<Specialization> parse_specializations(const Document& file);

/// QEfficient's custom_io.yaml, a list of "IOName" and "Precision".
std::map<std::string, ElementType> parse_io_precision(const Document& file);

}  // namespace onnxc::driver
